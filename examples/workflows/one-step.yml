# selfdebug as the last step of a test job. The job's token can push while the repo's code runs,
# so this suits only repos in which everyone who can push a branch is trusted.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions: {}

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: write
      issues: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: python -m pip install -e . pytest
      - id: tests
        run: python -m pytest
      - if: failure() && steps.tests.outcome == 'failure'
        uses: YOUR_ORG/selfdebug@main
        with:
          test: python -m pytest
          api-key: ${{ secrets.OPENAI_API_KEY }}
          model: ${{ vars.SELFDEBUG_MODEL }}
