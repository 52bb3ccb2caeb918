import pytest

from tests.learn.tasks import ADD, MULTIPLIES, SUBTRACTS, reply


@pytest.fixture
def measure(learn, tasks_file, tmp_path, model):
    data = tmp_path / "data"
    flags = ["--seed-bugs", 1, "--held-out", 1]
    learn("collect", "mbpp", "--data", tasks_file, "--out", data, *flags)

    def run(*args):
        figures = learn("eval", data, *args, "--base-url", model.url)["figures"]
        return {(each["model"], each["format"], each["measure"]): each for each in figures}

    return run


def test_own_solutions_are_refined_over_rounds_in_both_formats(measure, model):
    def pupil(prompt):
        if "Rate an explanation" in prompt:
            return "It is 1 of 2 causes. **Rating:** 4"
        if "Explain the bug" in prompt:
            return reply(ADD, "It subtracts.")
        return reply(MULTIPLIES if "a - b" in prompt else ADD)

    model.will_reply(reply(ADD), *[reply(SUBTRACTS)] * 9, *[pupil] * 28)
    flags = ["m", "--limit", 1, "--rounds", 2, "--judge", "judge"]

    figures = measure(*flags)

    values = {
        key[1:]: each["estimate"] and each["estimate"]["value"] for key, each in figures.items()
    }
    assert values["fix", "pass@1, first try"] == pytest.approx(0.1)
    assert values["fix", "pass@10, first try"] == 1
    assert [values["fix", f"refinement success, round {n}"] for n in (1, 2)] == [0, 1]
    assert [values["fix", f"pass@1, round {n}"] for n in (1, 2)] == pytest.approx([0.1, 1])
    assert values["explained", "refinement success, round 1"] == 1
    assert values["explained", "explanations that the judge rated"] == 1
    assert not model.unused and measure(*flags) == figures


def test_models_are_compared_on_the_same_stored_bugs(measure, model):
    def good(prompt):
        return reply(ADD if "add" in prompt else "def top(items):\n    return max(items)\n", "So.")

    model.will_reply(*["No idea."] * 4, "Rating: 5", "2", *[good] * 4, "Rating: 5", "Rating: 3")

    figures = measure("base", "tuned", "--stored", "--samples", 1, "--rounds", 1, "--judge", "j")

    assert figures["base", "fix", "fix reward"]["estimate"]["value"] == -5
    assert figures["tuned", "fix", "fix reward"]["gain"]["value"] == 10
    assert figures["tuned", "explained", "refinement success, round 1"]["gain"]["value"] == 1
    rated = "explained", "explanation rating (model-labelled)"
    assert [figures[name, *rated]["estimate"]["value"] for name in ("base", "tuned")] == [3.5, 4]
