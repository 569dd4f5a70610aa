"""The site that `wagtail start` makes, with a blog, two locales, and the v2 API as Wagtail's docs set it up."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import httpx

from tests.support.servers import answers, free_port, require, running

TOKEN = "9c1e7a4b2d8f5c3e6a0b9c1e7a4b2d8f5c3e6a0b"

SETTINGS = """
import os
INSTALLED_APPS += ["blog", "wagtail.api.v2", "rest_framework", "rest_framework.authtoken"]
WAGTAIL_I18N_ENABLED = True
WAGTAIL_CONTENT_LANGUAGES = LANGUAGES = [("en", "English"), ("fr", "French")]
WAGTAIL_ENABLE_UPDATE_CHECK = False
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DATABASES["default"]["OPTIONS"] = {"init_command": "PRAGMA synchronous=OFF", "transaction_mode": "IMMEDIATE"}
if os.environ["NEEDS_TOKEN"]:
    REST_FRAMEWORK = {
        "DEFAULT_AUTHENTICATION_CLASSES": ["rest_framework.authentication.TokenAuthentication"],
        "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    }
"""

MODELS = """
from django.db import models
from modelcluster.fields import ParentalManyToManyField
from wagtail.api import APIField
from wagtail.fields import RichTextField
from wagtail.models import Page

class Author(models.Model):
    name = models.CharField(max_length=100)

class Category(models.Model):
    name = models.CharField(max_length=100)

class BlogPage(Page):
    body = RichTextField(blank=True)
    author = models.ForeignKey(Author, null=True, blank=True, on_delete=models.SET_NULL, related_name="+")
    categories = ParentalManyToManyField(Category, blank=True)

    api_fields = [APIField("body"), APIField("author"), APIField("categories")]
"""

# Each action calls what the admin's view of the same name calls.
ACTIONS = """
import json
from django.http import JsonResponse
from django.views.decorators.csrf import csrf_exempt
from blog.models import BlogPage, Category
from home.models import HomePage
from wagtail.models import Locale

def save(id, **fields):
    if id is None:
        page = HomePage.objects.order_by("id").first().add_child(instance=BlogPage(live=False, title=fields["title"]))
    else:
        page = BlogPage.objects.get(id=id).get_latest_revision_as_object()
    for name, value in fields.items():
        setattr(page, name, value)
    page.save_revision()
    return page.id

def publish_in_bulk(ids):
    for page in BlogPage.objects.filter(id__in=ids):
        page.get_latest_revision().publish()

def translate(id):
    french = Locale.objects.get(language_code="fr")
    return BlogPage.objects.get(id=id).copy_for_translation(french, copy_parents=True).id

def unpublish(id):
    BlogPage.objects.get(id=id).unpublish()

def delete(id):
    BlogPage.objects.get(id=id).delete()

def delete_category(id):
    Category.objects.get(id=id).delete()

@csrf_exempt
def act(request, action):
    return JsonResponse(globals()[action](**json.loads(request.body)), safe=False)
"""

URLS = """
from blog.actions import act
from wagtail.api.v2.router import WagtailAPIRouter
from wagtail.api.v2.views import PagesAPIViewSet
from wagtail.documents.api.v2.views import DocumentsAPIViewSet
from wagtail.images.api.v2.views import ImagesAPIViewSet

api_router = WagtailAPIRouter("wagtailapi")
api_router.register_endpoint("pages", PagesAPIViewSet)
api_router.register_endpoint("images", ImagesAPIViewSet)
api_router.register_endpoint("documents", DocumentsAPIViewSet)
urlpatterns = [path("api/v2/", api_router.urls), path("editor/<action>", act), *urlpatterns]
"""

# `migrate` would take seconds to find that only these tables are missing.
INSTALL = f"""
import os
from django.contrib.auth.models import User
from django.db import connection
from rest_framework.authtoken.models import Token
from blog.models import Author, BlogPage, Category
from wagtail.models import Locale, Site

with connection.schema_editor() as schema:
    for model in Token, Author, Category, BlogPage:
        schema.create_model(model)
Token.objects.create(user=User.objects.create(username="relay"), key="{TOKEN}")
Locale.objects.create(language_code="fr")
Site.objects.update(hostname="127.0.0.1", port=os.environ["PORT"])
for model in Author, Category:
    model.objects.bulk_create(model(name=name) for name in ("one", "two", "three"))
"""


class Wagtail:
    """Each method is one of an editor's actions on a `blog.BlogPage`. Ids are text, as subscribers get them."""

    def __init__(self, url, client):
        self.url, self._client = url, client

    def save(self, id=None, **fields):
        """Saves a draft, with any of `title`, `slug`, `body`, `author_id` and `categories`. With no id, makes one."""
        return str(self._act("save", id=id, **fields))

    def publish(self, id=None, **fields):
        id = self.save(id, **fields)
        self.publish_in_bulk([id])
        return id

    def publish_in_bulk(self, ids):
        """Publishes drafts without saving them."""
        self._act("publish_in_bulk", ids=ids)

    def translate(self, id):
        """Gives the id of a new draft in French."""
        return str(self._act("translate", id=id))

    def unpublish(self, id):
        self._act("unpublish", id=id)

    def delete(self, id):
        self._act("delete", id=id)

    def delete_category(self, id):
        """That takes it off its pages, and saves none of them."""
        self._act("delete_category", id=id)

    def _act(self, action, **arguments):
        reply = self._client.post(f"{self.url}/editor/{action}", json=arguments, headers={"Accept": "text/plain"})
        assert reply.is_success, reply.text[:4000]
        return reply.json()


@contextmanager
def wagtail(needs_token=False):
    """Yields a `Wagtail` with a home page, and authors and categories 1 to 3. Its pages are at /api/v2/pages/.

    The API is public, unless it `needs_token`. Then it takes `Authorization: Token TOKEN`.
    """
    tools, port = Path(require("wagtail")).parents[1], free_port()
    with tempfile.TemporaryDirectory(prefix="refetch-wagtail-") as folder:
        shutil.copytree(tools / "mysite", folder, dirs_exist_ok=True)
        Path(folder, "blog").mkdir()
        files = {"blog/__init__": "", "blog/models": MODELS, "blog/actions": ACTIONS}
        for name, text in (files | {"mysite/settings/base": SETTINGS, "mysite/urls": URLS}).items():
            with Path(folder, f"{name}.py").open("a") as file:
                file.write(text)
        manage = [tools / "bin/python", "manage.py"]
        env = {"PATH": os.defpath, "PORT": str(port), "NEEDS_TOKEN": "1" if needs_token else ""}
        subprocess.run([*manage, "shell", "-v0", "--no-imports", "-c", INSTALL], cwd=folder, env=env, check=True)
        command = [*manage, "runserver", "--noreload", "--skip-checks", f"127.0.0.1:{port}"]
        with running(command, folder, partial(answers, port), env), httpx.Client(trust_env=False, timeout=60) as client:
            yield Wagtail(f"http://127.0.0.1:{port}", client)
