"""Debian's WordPress on New York time, with a MariaDB of its own."""

import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.php import Php
from tests.support.servers import require, running

SETTINGS = """<?php
define('ABSPATH', getenv('WORDPRESS') . '/');
define('WP_CONTENT_DIR', __DIR__ . '/content');
define('WP_HOME', 'http://' . ($_SERVER['HTTP_HOST'] ?? '127.0.0.1'));
define('WP_SITEURL', WP_HOME);
define('DB_HOST', 'localhost:' . __DIR__ . '/socket');
define('DB_NAME', 'wordpress');
define('DB_USER', 'root');
define('DB_PASSWORD', '');
define('DB_CHARSET', 'utf8mb4');
define('WP_ENVIRONMENT_TYPE', 'local');  // elsewhere, application passwords need HTTPS
define('DISABLE_WP_CRON', true);  // a test asks for /wp-cron.php
$table_prefix = 'wp_';

// The site sends no mail and makes no requests, such as its checks for updates.
require ABSPATH . 'wp-includes/plugin.php';
add_filter('pre_wp_mail', fn() => false);
add_filter('pre_http_request', fn() => new WP_Error('offline'));
require ABSPATH . 'wp-settings.php';
"""

INSTALL = """<?php
(new mysqli('localhost', 'root', '', '', 0, __DIR__ . '/socket'))->query('CREATE DATABASE wordpress');
define('WP_INSTALLING', true);
require 'settings.php';
require ABSPATH . 'wp-admin/includes/upgrade.php';
$user = wp_install('Test', 'editor', 'editor@example.com', false)['user_id'];
(new WP_User($user))->set_role('editor');
update_option('timezone_string', 'America/New_York');
update_option('permalink_structure', $argv[1]);
update_option('rewrite_rules', '');
echo WP_Application_Passwords::create_new_application_password($user, ['name' => 'Refetch'])[0];
"""

ROUTER = """<?php
require __DIR__ . '/settings.php';
if ($_SERVER['REQUEST_URI'] === '/wp-cron.php') {
    require ABSPATH . 'wp-cron.php';
}
wp();
if (is_feed() || get_query_var('sitemap')) {  // other pages would need a theme
    define('WP_USE_THEMES', true);
    require ABSPATH . 'wp-includes/template-loader.php';
}
"""


@dataclass
class WordPress:
    url: str
    login: tuple[str, str]  # an editor's name and application password
    php: Php


@contextmanager
def wordpress(installed_at, permalinks):
    """A new site with its one sample post. With `permalinks = ""` it has no /wp-json/, only `?rest_route=`."""
    with tempfile.TemporaryDirectory(prefix="refetch-wordpress-") as name:
        folder = Path(name)
        php = Php(folder, WORDPRESS=require("wordpress"))
        php.set_time(installed_at)
        for file, text in {"settings.php": SETTINGS, "install.php": INSTALL, "index.php": ROUTER}.items():
            (folder / file).write_text(text)
        with _mariadb(folder):
            password = php.run("install.php", permalinks)
            with php.serve("index.php") as url:
                yield WordPress(url, ("editor", password), php)


def _mariadb(folder):
    """It has no accounts and no port, only a socket in a folder that no other user can enter."""
    (folder / "data").mkdir()
    command = [
        require("mariadb"),
        "--no-defaults",
        f"--datadir={folder}/data",
        f"--socket={folder}/socket",
        "--skip-networking",
        "--skip-grant-tables",
        "--user=root",  # it refuses to run as root unless told, and ignores this for anyone else
        "--innodb-log-file-size=8M",
        "--innodb-flush-log-at-trx-commit=0",
    ]
    return running(command, folder, (folder / "socket").exists)
