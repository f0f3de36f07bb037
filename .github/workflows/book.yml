name: Test and publish

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    container: python:3.11-bookworm
    steps:
      - uses: actions/checkout@v4
      # The checkout belongs to another user, and one test installs the package from it by git.
      - run: git config --global --add safe.directory '*'
      # The build reads GITHUB_REPOSITORY, and points its Colab buttons at the gh-pages branch.
      - run: bash .ci/run
      - uses: actions/upload-artifact@v4
        with:
          name: site
          path: _build/html

  publish:
    if: github.event_name == 'push'
    needs: test
    runs-on: ubuntu-latest
    concurrency: publish
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: site
      - name: Replace the gh-pages branch with the built site
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          touch .nojekyll
          git init --initial-branch gh-pages
          git add --all
          git -c user.name="$GITHUB_ACTOR" -c user.email="$GITHUB_ACTOR@users.noreply.github.com" \
            commit --message "Publish $GITHUB_SHA"
          gh auth setup-git
          git push --force "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY.git" gh-pages
