# Copy this file to .github/workflows/prompts.yml. See docs/guides/team.md.
name: Prompts
on:
  pull_request:
  push:
    branches: [main]
permissions:
  contents: read
jobs:
  prompts:
    runs-on: ubuntu-latest
    env:
      BASE: ${{ github.event.pull_request.base.sha || github.event.before }}
      PROMPTWARD_USER: ci
      PGPASSWORD: ${{ secrets.PGPASSWORD }}
      OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v7.0.0
        with:
          fetch-depth: 0
      - uses: astral-sh/setup-uv@v9.0.0
      - name: Install
        env:
          SOURCE: ${{ vars.PROMPTWARD_SOURCE }} # a pinned git URL, never the pull request's own copy
        run: uv tool install --python 3.14 "promptward[postgresql] @ $SOURCE"
      - name: Find the proposals
        run: |
          git log --reverse --format=%B "$BASE..HEAD" | sed -n 's/^Proposal: \(p-[0-9]\+\)\s*$/\1/p' \
            | awk '!seen[$0]++' > "$RUNNER_TEMP/proposals"
      - name: Evaluate
        if: github.event_name == 'pull_request'
        run: |
          promptward verify --base "$BASE"
          status=0
          for proposal in $(cat "$RUNNER_TEMP/proposals"); do
            promptward evaluate "$proposal" --markdown "$RUNNER_TEMP/$proposal.md" || status=$?
            cat "$RUNNER_TEMP/$proposal.md" >> "$GITHUB_STEP_SUMMARY"
          done
          exit $status
      - name: Activate
        if: github.event_name == 'push'
        run: xargs --no-run-if-empty --max-args 1 promptward activate < "$RUNNER_TEMP/proposals"
