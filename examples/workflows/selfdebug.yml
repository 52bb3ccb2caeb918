# selfdebug repairs red CI, follows its pull requests, answers /selfdebug comments, and sweeps.
name: selfdebug

on:
  workflow_run:
    workflows:
      - "CI"
    types: [completed]
  issue_comment:
    types: [created]
  pull_request_review_comment:
    types: [created]
  schedule:
    - cron: "23 4 * * *"
  workflow_dispatch:
    inputs:
      follow:
        description: Leave it empty for a sweep. selfdebug names a branch here to wait for its CI.
        required: false

permissions: {}

# One run at a time for a branch or a thread. Whatever is not new work, `/selfdebug cancel`
# included, gets a group of its own, so that it neither waits nor displaces a waiting run.
concurrency:
  queue: max
  group: >-
    selfdebug-${{
    (github.event_name == 'schedule' || github.event_name == 'workflow_dispatch')
    && format('branch-{0}', github.event.inputs.follow
    || github.event.repository.default_branch || github.ref_name)
    || (contains(fromJSON('["failure", "timed_out", "startup_failure"]'), github.event.workflow_run.conclusion)
    || github.event.workflow_run.conclusion == 'success'
    && startsWith(github.event.workflow_run.head_branch, 'selfdebug/'))
    && github.event.workflow_run.head_repository.full_name == github.repository
    && format('branch-{0}', github.event.workflow_run.head_branch)
    || github.event.comment.user.type == 'User'
    && contains(format('{0}{1}', fromJSON('"\n"'), github.event.comment.body), fromJSON('"\n/selfdebug"'))
    && !contains(github.event.comment.body, '/selfdebug cancel')
    && !contains(github.event.comment.body, '/selfdebug help')
    && !contains(github.event.comment.body, '/selfdebug explain')
    && format('thread-{0}-{1}', github.event.issue.number || github.event.pull_request.number,
    contains(fromJSON('["OWNER", "MEMBER", "COLLABORATOR"]'), github.event.comment.author_association)
    && 'team' || github.event.comment.user.id)
    || github.run_id }}

jobs:
  # Runs the repo's code, in a sandbox. Its token cannot push.
  repair:
    if: >-
      github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
      || (contains(fromJSON('["failure", "timed_out", "startup_failure"]'), github.event.workflow_run.conclusion)
      || github.event.workflow_run.conclusion == 'success'
      && startsWith(github.event.workflow_run.head_branch, 'selfdebug/'))
      && github.event.workflow_run.head_repository.full_name == github.repository
      || github.event.comment.user.type == 'User'
      && contains(github.event.comment.body, '/selfdebug')
      && (github.event_name == 'issue_comment'
      || github.event.pull_request.head.repo.full_name == github.repository)
    runs-on: ubuntu-latest
    timeout-minutes: 180
    permissions:
      actions: read
      contents: read
      issues: write
      pull-requests: write
    outputs:
      handover: ${{ steps.selfdebug.outputs.handover }}
    steps:
      - id: selfdebug
        uses: YOUR_ORG/selfdebug@main
        with:
          mode: repair
          api-key: ${{ secrets.OPENAI_API_KEY }}

  # Pushes the proven patch, starts or reruns CI, and reports. It runs none of the repo's code.
  publish:
    needs: repair
    if: always() && needs.repair.outputs.handover != ''
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      actions: write
      contents: write
      issues: write
      pull-requests: write
    steps:
      - uses: YOUR_ORG/selfdebug@main
        with:
          mode: publish
          handover: ${{ needs.repair.outputs.handover }}
