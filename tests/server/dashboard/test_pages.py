from datetime import timedelta

from selfdebug.bot.records.run import Outcome, Reason, Remedy, Round, Usage, Verdict
from selfdebug.bot.server.dashboard import queries
from selfdebug.bot.server.dashboard.pages import MAX_LINES, diff_lines
from selfdebug.bot.server.database.tables import jobs, runs
from tests.support.dashboard import DIFF, MARKUP, TODAY, hostile_record, marked
from tests.support.formats import V1
from tests.support.records import make_record


def run(outcome="fixed", rounds=1, **fields):
    past = tuple(Round(number=at + 1, verdict=Verdict.STILL_FAILING) for at in range(rounds))
    return make_record(outcome=outcome and Outcome(outcome), rounds=past, **fields)


def day(ago):
    return (TODAY - timedelta(ago)).date()


def test_a_repo_that_one_cannot_read_leaves_no_trace(site):
    site.proposal(run(), "merged")
    ann = site.visitor("ann")
    paths = ("/", "/plots", "/?outcome=not_fixed", "/plots?trigger=red_run", "/?repo=acme/calc")
    before = [ann.get(path).source for path in paths]

    hidden = site.proposal(run("not_fixed", 4), "closed", repo=site.vault)
    # A deleted repo's name can pass to one that she can read.
    namesake = site.job(run(), repo=site.vault)
    site.change(jobs.update().where(jobs.c.id == namesake).values(repo="acme/calc", private=False))

    assert [ann.get(path).source for path in paths] == before
    assert "vault" not in "".join(before)
    missing = ann.get("/jobs/none")
    for page in (
        *(ann.get(f"/jobs/{job}") for job in (hidden, namesake)),
        *(
            ann.get(f"{path}?repo=acme/{name}")
            for path in ("/", "/plots")
            for name in ("vault", "x")
        ),
        *(ann.press(f"/jobs/{hidden}/{action}") for action in ("retry", "cancel")),
    ):
        assert (page.status, page.source) == (404, missing.source)
    [own] = ann.get("/").jobs
    assert ann.get(f"/jobs/{own}?run={hidden}-0").source == ann.get(f"/jobs/{own}").source
    assert site.visitor("cy").get("/").jobs == [namesake, hidden]


def test_filters_and_paging(either_site, monkeypatch):
    site = either_site
    ann = site.visitor("ann")
    assert "No runs yet" in ann.get("/").text
    assert ann.get("/plots").text.count("Nothing to count") == 4
    sweep = site.job(run(), run("flaky"), event="schedule", days_ago=9)
    skipped = site.job(outcome="skipped", summary="The run is a draft's.", days_ago=5)
    asked = site.job(run("not_fixed"), event="issue_comment", days_ago=3)
    live = site.job(run(None), state="running")

    for query, expected in {
        "": [live, asked, skipped, sweep, sweep],
        "repo=+ACME/Calc+&outcome=&trigger=red_run&since=": [live, skipped],
        "outcome=flaky": [sweep],
        "outcome=skipped": [skipped],
        "outcome=unfinished": [live],
        "trigger=comment": [asked],
        f"since={day(5)}&until={day(3)}": [asked, skipped],
    }.items():
        assert ann.get(f"/?{query}").jobs == expected, query
    assert "No runs match" in ann.get("/?outcome=error").text
    for path in ("/", f"/jobs/{skipped}"):
        assert "The run is a draft's." in ann.get(path).text
    for query in ("outcome=x", "trigger=%00", "since=soon", "until=0001-01-01", "before=2x"):
        assert ann.get(f"/?{query}").status == 400, query
    assert ann.get(f"/plots?since={day(0)}&until={day(1)}").status == 400
    assert ann.get("/jobs/%00").status == 404

    monkeypatch.setattr(queries, "PAGE_SIZE", 2)
    tied = [site.job(outcome="error", created=TODAY) for _ in range(5)]
    seen, links = [], [{"href": "/?outcome=error"}]
    while links:
        page = ann.get(links[0]["href"])
        seen, links = seen + page.jobs, page.find("a", rel="next")
        site.job(outcome="error")
    assert seen == tied[::-1]


def test_plots_count_what_they_say(either_site):
    site = either_site
    priced = {"usage": Usage(prompt_tokens=100, calls=1, dollars=0.25)}
    site.proposal(run(**priced), "merged", days_ago=1)
    site.proposal(run(rounds=2, **priced), "merged", changed=True, days_ago=1)
    site.proposal(run(**priced), "closed", changed=True, event="schedule")
    site.proposal(run(rounds=3, remedy=Remedy.PIN, programmer="history", **priced), "open")
    site.job(run("not_fixed", 3, **priced))
    site.job(run("not_fixed", 1, reason=Reason.CANCELLED, **priced))
    site.job(run(None, 1, **priced), state="running")
    site.job(*(run(outcome, 0, usage=Usage()) for outcome in ("flaky", "error", "not_fixed")))
    site.proposal(run(), "merged", days_ago=40)
    ann = site.visitor("ann")

    page = ann.get("/plots")

    yesterday, today = (f"{day(ago).day} {day(ago):%b}" for ago in (1, 0))
    for said in (
        "60%: 3 of 5 attempted repairs",
        f"{yesterday} 2 2 100% {today} 3 1 33%",
        "67%: 2 of 3 merged, 1 after changes; 1 open",
        f"{yesterday} 1 1 0 0 {today} 0 0 1 1",
        "700 tokens, $1.75",
        f"{yesterday} 200 0.50 {today} 500 1.25",
        "Round Reached Fixed Rate 1 5 2 40% 2 3 1 33% 3 1 0 0%",
    ):
        assert said in page.text
    changed, *dollars = (bar["height"] for bar in page.find("rect", class_="plain"))
    assert (changed, dollars) == ("50.0%", ["25.0%", "62.5%"])
    assert "0%: 0 of 1 merged" in ann.get("/plots?trigger=sweep").text
    longer = ann.get(f"/plots?since={day(60)}").text
    assert "4 of 6 attempted" in longer and "No price is known for 1 run" in longer
    assert "4 of 6 attempted" in ann.get("/plots?since=2000-01-01&until=2999-12-31").text


def test_a_run_shows_its_patch_proof_cost_and_fate(site):
    job = site.proposal(make_record(diff=DIFF), "merged", changed=True)
    bob = site.visitor("bob")

    page = bob.get(f"/jobs/{job}")

    for said in (
        "add subtracts its arguments.",
        "It was red 1 test failed 3 times of 3",
        "40 of 42 tests ran (2 skipped)",
        "1,200 tokens",
        "#1 merged changed by a person",
        "assert -1 == 5",
    ):
        assert said in page.text
    assert '<span class="added">+    return a + b' in page.source
    assert page.find("script") == page.find("noscript") == []
    site.change(runs.update().values(record=(V1 / "record.json").read_text()))
    first = bob.get(f"/jobs/{job}")
    for said in ("the title", "the diff", "the caveats", "the feedback", "the reply"):
        assert said in first.text
    site.change(runs.update().values(record='{"format_version": 99}'))
    assert "upgrade selfdebug" in bob.get(f"/jobs/{job}").text


def test_a_live_page_is_sent_again_only_when_it_has_changed(site):
    job = site.job(run(title="First"), run(None, title="Second"), state="running")
    bob = site.visitor("bob")
    page = bob.get(f"/jobs/{job}")
    shown = {"X-Shown-Version": page.find("div", id="job")[0]["data-version"]}

    assert (page.text.count("First"), page.text.count("Second")) == (1, 2)
    assert bob.get(f"/jobs/{job}?run={job}-0").text.count("First") == 2
    assert bob.get(f"/jobs/{job}", headers=shown).status == 204
    assert site.visitor("cy").get(f"/jobs/{job}", headers=shown).status == 404
    site.save(job, run(None, 2), at=1)
    assert "Round 2" in bob.get(f"/jobs/{job}", headers=shown).text


def test_retry_and_cancel_need_write_access_and_the_forms_token(site):
    done, queued = site.job(run("not_fixed")), site.job(state="queued")
    ann, bob = site.visitor("ann"), site.visitor("bob")
    of_bob = bob.get("/").find("input", name="csrf_token")[0]["value"]
    untouched = site.rows("jobs")

    for job, action in ((done, "retry"), (queued, "cancel")):
        path = f"/jobs/{job}/{action}"
        assert ann.get(f"/jobs/{job}").find("form", action=path, method="post")
        assert not bob.get(f"/jobs/{job}").find("form", action=path)
        assert ann.get(path).status == 405
        forged = (ann.post(path, csrf_token=token) for token in ("", of_bob, "é"))
        assert {page.status for page in (ann.post(path), *forged, bob.press(path))} == {403}
    assert ann.post("/logout").status == 403
    assert ann.post(f"/jobs/{done}/retry", csrf_token="x" * 5000).status == 413
    assert (
        ann.press(f"/jobs/{done}/cancel").status == ann.press(f"/jobs/{queued}/retry").status == 409
    )
    assert site.rows("jobs") == untouched

    assert ann.press(f"/jobs/{queued}/cancel").status == 303
    assert "The job was cancelled." in ann.get(f"/jobs/{queued}").text
    again = ann.press(f"/jobs/{done}/retry").headers["Location"]
    assert f"retry of {done}" in ann.get(again).text
    assert ann.press(f"/jobs/{done}/retry").headers["Location"] == again


def test_logs_and_model_text_stay_text(site):
    record, places = hostile_record()
    job = site.job(record, summary=marked("summary"))
    ann = site.visitor("ann")

    page, listed = ann.get(f"/jobs/{job}"), ann.get("/")

    assert [place for place in (*places, "summary") if marked(place) not in page.text] == []
    assert marked("title") in listed.text
    assert not set("\x1b\u202e\0") & set(page.source)
    echoed = site.visitor().get("/login", query_string={"next": MARKUP})
    for each in (page, listed, echoed, ann.get("/plots", query_string={"repo": MARKUP})):
        assert each.find("script") == each.find("img") == []
        assert "javascript:" not in each.source
        assert each.headers["Content-Security-Policy"].startswith("default-src 'none'")
        assert "unsafe" not in each.headers["Content-Security-Policy"]
        assert each.headers["Cache-Control"] == "no-store"


def test_a_diff_is_coloured_by_its_hunks_and_cut_when_long():
    diff = DIFF + "--- a comment in SQL\n+++count\n" + DIFF
    one = ["file", "file", "file", "hunk", "same", "removed", "added"]
    assert [style for style, _ in diff_lines(diff)] == [*one, "removed", "added", *one]
    *kept, (_, last) = diff_lines("@@\n" + "+x\n" * MAX_LINES * 2)
    assert len(kept) == MAX_LINES and last.endswith("more characters not shown")
