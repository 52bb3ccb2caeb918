from datetime import timedelta

import pytest

from selfdebug.bot.server.dashboard import sessions
from selfdebug.bot.server.database.tables import now
from tests.support.records import make_record

COOKIE = "selfdebug-session"


@pytest.fixture
def wait(monkeypatch):
    passed = timedelta()
    monkeypatch.setattr(sessions, "now", lambda: now() + passed)

    def advance(**time):
        nonlocal passed
        passed += timedelta(**time)

    return advance


def test_nothing_is_shown_or_done_without_a_login(site):
    job = site.job(make_record(), state="running")
    stranger = site.visitor()
    stranger.client.set_cookie(COOKIE, "made-up")
    open_to_all = ("/login", "/static", "/webhook", "/healthz", "/metrics")
    rules = site.application._serving.url_map.iter_rules()
    guarded = [rule for rule in rules if not rule.rule.startswith(open_to_all)]
    assert len(guarded) >= 6

    for rule in guarded:
        path = rule.rule.replace("<job_id>", job)
        if "POST" in rule.methods:
            page = stranger.post(path)
            assert page.status == 403
        else:
            assert stranger.get(path).status == 303
            page = stranger.get(path, follow_redirects=True)
            assert "Log in with GitHub" in page.text
        assert "calc" not in page.source
    assert stranger.get("/jobs/none").status == 303
    assert "calc" not in stranger.get("/metrics").source
    assert [each.stop for each in site.rows("jobs")] == [""]


def test_a_login_returns_to_its_page_stores_no_usable_secret_and_can_be_ended(site, github):
    ann = site.visitor()
    back = "/?repo=acme%2Fcalc&outcome=fixed"
    [button] = ann.get(back, follow_redirects=True).find("a", class_="button primary")
    assert button["href"] == "/login/start?next=%2F%3Frepo%3Dacme%252Fcalc%26outcome%3Dfixed"

    assert ann.get(ann.authorize("ann", back)).headers["Location"] == back

    cookie = ann.client.get_cookie(COOKIE)
    assert (cookie.http_only, cookie.same_site, cookie.secure) == (True, "Lax", False)
    [token] = [text for text in github.tokens if text.startswith("ghu_")]
    [row] = site.rows("sessions")
    assert not any(secret in str(tuple(row)) for secret in (token, cookie.value, "ghr_"))
    assert ann.press("/logout").status == 303
    assert site.rows("sessions") == []
    ann.client.set_cookie(COOKIE, cookie.value)
    assert ann.get("/").status == 303


def test_a_login_returns_only_to_our_own_pages(site):
    ann = site.visitor()
    for back in (
        "//x.test",
        "https://x.test/",
        "/\\x.test",
        "/\t/x.test",
        "/?a\r\nB: c",
        "/logout",
    ):
        assert ann.get(ann.authorize("ann", back)).headers["Location"] == "/"
    assert len(site.rows("sessions")) == 1


def test_a_login_must_end_in_the_browser_that_began_it(site):
    ann, bob, new = site.visitor(), site.visitor(), site.visitor()
    of_ann, of_bob = ann.authorize("ann"), bob.authorize("bob")

    assert new.get(of_bob).status == ann.get(of_bob).status == 400
    assert ann.get(of_ann.partition("&state")[0]).status == 400
    swapped = ann.get(of_bob.partition("&")[0] + "&" + of_ann.partition("&")[2])
    assert "bad_verification_code" in swapped.text
    assert "did not grant" in new.get(new.authorize(None)).text
    assert site.rows("sessions") == []
    assert [ann.get(of_ann).status, ann.get(of_ann).status] == [303, 400]


def test_behind_https_cookies_are_secure_and_links_keep_the_prefix(open_site):
    site = open_site(SELFDEBUG_PUBLIC_URL="https://ci.test/bot")
    site.app.callback_urls = ["https://ci.test/bot/login/callback"]
    ann = site.visitor("ann")

    assert ann.client.get_cookie(f"__Host-{COOKIE}").secure
    links = [has.get("href") or has.get("action") for _, has in ann.get("/").tags]
    assert {link[:5] for link in links if link} == {"/bot/"}


def test_without_a_client_secret_the_page_says_what_to_set(open_site):
    page = open_site(SELFDEBUG_CLIENT_SECRET=None).visitor().get("/", follow_redirects=True)
    assert page.status == 503 and "SELFDEBUG_CLIENT_SECRET" in page.text


def test_access_follows_github_within_five_minutes(site, github, wait):
    calc, vault = site.job(), site.job(repo=site.vault)
    site.vault.collaborators["ann"] = "read"
    github.page_limit = 1
    ann = site.visitor("ann")
    del site.calc.collaborators["ann"]
    assert ann.get("/").jobs == [vault, calc]

    wait(minutes=5)
    assert ann.get("/").jobs == [vault]
    assert ann.get(f"/jobs/{calc}").status == 404

    wait(minutes=5)
    github.rate_limit("GET", "/user/installations$", seconds=60)
    unchecked = ann.get("/")
    assert (unchecked.status, unchecked.jobs) == (502, [])
    assert ann.get("/").jobs == [vault]

    wait(minutes=5)
    github.fail("GET", "/user/installations/.*/repositories", status=403)
    assert "No repos" in ann.get("/").text

    wait(minutes=5)
    github.expire(next(text for text in github.tokens if text.startswith("ghu_")))
    assert ann.get("/").status == 303
    assert site.rows("sessions") == []


def test_a_login_lasts_eight_hours(site, wait):
    ann = site.visitor("ann")
    wait(hours=7)
    assert ann.get("/").status == 200
    wait(hours=1)
    assert ann.get("/").status == 303
    site.visitor("bob")
    assert [row.login for row in site.rows("sessions")] == ["bob"]
