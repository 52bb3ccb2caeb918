"""A Django app whose tests need PostgreSQL and variables, from red to a proven patch."""

from dataclasses import replace

import pytest

from selfdebug.bot.records.run import Outcome, Reason
from selfdebug.sandbox.contract import Isolation
from tests.support.images import postgres_image
from tests.support.model import edit
from tests.support.repos import make_repo

pytestmark = [pytest.mark.docker, pytest.mark.slow]

QUERY = "    return Post.objects.filter(tags__overlap=tags)"
BLOG = {
    "requirements.txt": "django>=5.2,<5.3\npsycopg[binary]>=3.2,<4\n",
    "manage.py": """
        import sys

        from django.core.management import execute_from_command_line

        execute_from_command_line(sys.argv)
        """,
    "settings.py": """
        import os

        SECRET_KEY = os.environ["BLOG_KEY"]
        INSTALLED_APPS = ["django.contrib.postgres", "blog"]
        DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
        DATABASES = {
            "default": {
                "ENGINE": "django.db.backends.postgresql",
                "HOST": "localhost",
                "PORT": os.environ["DB_PORT"],
                "NAME": "blog",
                "USER": "postgres",
                "PASSWORD": os.environ["DB_PASSWORD"],
            }
        }
        """,
    "blog/__init__.py": "",
    "blog/models.py": """
        from django.contrib.postgres.fields import ArrayField
        from django.db import models


        class Post(models.Model):
            title = models.TextField()
            tags = ArrayField(models.TextField())
        """,
    "blog/search.py": f"from blog.models import Post\n\n\ndef with_all_tags(tags):\n{QUERY}\n",
    "blog/tests.py": """
        import os

        import psycopg
        from django.test import TestCase

        from blog.models import Post
        from blog.search import with_all_tags


        class Search(TestCase):
            def test_a_post_needs_every_tag(self):
                Post.objects.create(title="both", tags=["tea", "cake", "jam"])
                Post.objects.create(title="one", tags=["tea"])
                self.assertEqual([p.title for p in with_all_tags(["tea", "cake"])], ["both"])

            def test_what_it_commits_would_fail_its_next_run(self):
                login = {"user": "postgres", "password": os.environ["DB_PASSWORD"]}
                with psycopg.connect(host="db", dbname="blog", **login) as connection:
                    connection.execute("create table if not exists visits (at timestamp)")
                    connection.execute("insert into visits values (now())")
                    connection.commit()
                    [count] = connection.execute("select count(*) from visits").fetchone()
                self.assertEqual(count, 1)
        """,
}


@pytest.fixture
def settings(settings):
    return replace(settings, isolation=Isolation.DOCKER)


def test_the_patch_is_proven_against_a_database_that_is_clean_for_each_run(tmp_path, model, repair):
    wrong, right = (QUERY.replace("overlap", lookup) for lookup in ("contained_by", "contains"))
    model.will_reply(edit("blog/search.py", QUERY, wrong), edit("blog/search.py", wrong, right))
    database = {
        "image": postgres_image(),
        "env": {"POSTGRES_PASSWORD": "for-tests", "POSTGRES_DB": "blog"},
        "ports": ["5433:5432"],
        "health": "pg_isready -U postgres",
    }
    env = {"DJANGO_SETTINGS_MODULE": "settings", "BLOG_KEY": "any"}

    record = repair(
        make_repo(tmp_path / "blog", BLOG),
        setup=["uv pip install -r requirements.txt"],
        test="python manage.py test --noinput",
        env=env | {"DB_PORT": "5433", "DB_PASSWORD": "for-tests"},
        services={"db": database},
    )

    assert record.outcome == Outcome.FIXED, record
    assert f"+{right}" in record.patch
    assert "['both', 'one'] != ['both']" in model.prompts[0]
    assert (record.flaky, record.remaining, model.unused) == ((), (), 0)
    assert [one.verdict for one in record.rounds] == ["still_failing", "proven"]
    assert (record.proof.green_runs, record.proof.suite_ran) == (3, 2)


def test_a_database_that_does_not_start_costs_no_token(stats, model, repair):
    record = repair(stats, services={"db": {"image": postgres_image()}})

    assert (record.outcome, record.reason) == (Outcome.ERROR, Reason.ENVIRONMENT)
    assert "The service db exited" in record.message and "`services.db`" in record.message
    assert "a new database needs a password" in record.details
    assert model.prompts == []
