import re
import shlex
import subprocess
from collections import Counter
from glob import glob
from urllib.parse import unquote, urlsplit

import pytest
import typer

from refetch.cli import app
from tests.support import servers
from tests.support.docs import ROOT, code_block, code_blocks
from tests.support.shell import running_script


def tracked_pages():
    """Every Markdown file that git tracks. In a copy without git's data, every one outside the hidden folders."""
    listed = subprocess.run(["git", "-C", ROOT, "ls-files", "*.md"], capture_output=True, text=True, check=False)
    names = listed.stdout.splitlines() or glob("**/*.md", root_dir=ROOT, recursive=True)
    return [ROOT / name for name in sorted(names)]


def name_of(page):
    return str(page.relative_to(ROOT))


PAGES = tracked_pages()

# What a reader waits for after each of the tutorial's blocks.
WAITS = """
until curl -s -o /dev/null http://127.0.0.1:8888/v1/; do sleep 0.2; done
true
true
until refetch status --json 2>&1 | grep -q '"state": "ok"' && grep -q 'source started' relay.log; do sleep 0.2; done
until curl -s -o /dev/null http://127.0.0.1:9000/; do sleep 0.1; done
until grep -q 'fetch again: article second' output; do sleep 0.1; done
until refetch status | grep -q refused && refetch trace articles article third | grep -q 'yet to'; do sleep 0.1; done
true
until curl -s -o /dev/null http://127.0.0.1:9000/; do sleep 0.1; done
until grep -q 'fetch again: article third' output; do sleep 0.1; done
"""


async def test_the_tutorial_works_as_written(tmp_path):
    blocks = code_blocks(ROOT / "docs/getting-started/tutorial.md", "sh")
    script = "".join(f"{block}{wait}\n" for block, wait in zip(blocks, WAITS.strip().splitlines(), strict=True))
    relay, subscriber = str(servers.free_port()), str(servers.free_port())
    (tmp_path / "subscriber.py").write_text(code_block("guides/subscribers.md", "python").replace("9000", subscriber))
    ports = {"8080": relay, "9000": subscriber, "8888": str(servers.free_port())}
    script = re.sub("|".join(ports), lambda port: ports[port[0]], script)
    variables = {"REFETCH_URL": f"http://127.0.0.1:{relay}"}
    async with running_script(script, tmp_path, variables, 150, [servers.require("kinto")]) as printed:
        for expected in "hello", "blog is failing", "Connection refused", "yet to acknowledge the change":
            assert expected in printed


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_commands_parse(page):
    script = "".join(code_blocks(page, "sh"))
    for line in re.findall(r"^(?:scripts/)?refetch (.*?)(?: 2>.*| &(?: +#.*)?)?$", script, re.MULTILINE):
        command, words = typer.main.get_command(app), shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context("refetch", words)


def prose(page):
    """The page without its code blocks, in which a `#` starts no heading."""
    return re.sub(r"^ *```.*?^ *```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def links(page):
    """The file and the anchor of each link or image that points into the repository."""
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    inline, defined = re.findall(r"\]\(([^)\s]*)", text), re.findall(r"^\[[^]]+\]: +(\S+)", text, re.MULTILINE)
    urls = [url for url in map(urlsplit, inline + defined) if not url.scheme]
    return [((page.parent / unquote(url.path)).resolve() if url.path else page, url.fragment) for url in urls]


def anchors(page):
    """The anchors that GitHub makes from the headings. It numbers those that have the same text."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings)
    return {f"{name}-{number}" if number else name for name, count in counts.items() for number in range(count)}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_index_lists_every_page_of_the_manual():
    index = ROOT / "docs/README.md"
    listed = {index, *(file for file, _ in links(index))}
    assert [name_of(page) for page in ROOT.glob("docs/**/*.md") if page not in listed] == []


@pytest.mark.parametrize(
    "page", [ROOT / "docs/architecture.md", *sorted(ROOT.glob("docs/internals/*.md"))], ids=name_of
)
def test_the_files_and_folders_that_a_page_names_exist(page):
    """A path starts at the repository or at the package. A page about one folder may give only its files' names."""
    words = re.findall(r"`([\w./-]+)[^`\n]*`", prose(page))
    paths = {word for word in words if word.endswith((".py", ".js")) or re.match(r"[a-z_.][\w.-]*/", word)}
    paths = {path for path in paths if not path.startswith(".venv/")}
    folders = [ROOT, ROOT / "app/refetch"]
    if page.name == "reading-by-time.md":
        folders += [ROOT / "app/refetch/feeds/timestamp", ROOT / "tests/feeds", ROOT / "tests/feeds/timestamp"]
    elif page.name == "reading-a-list.md":
        folders.append(ROOT / "app/refetch/feeds/list")
    assert paths
    assert sorted(path for path in paths if not any((folder / path).exists() for folder in folders)) == []
