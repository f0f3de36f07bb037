name: Test and publish

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

# A branch's runs take turns from the start, or an older push could finish last and be published.
concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-latest
    container: python:3.13-bookworm
    steps:
      - uses: actions/checkout@v7
      # The checkout belongs to another user, and one test installs the package from it by git.
      - run: git config --global --add safe.directory '*'
      # The build reads GITHUB_REPOSITORY, and points its Colab buttons at the colab branch.
      - run: bash .ci/run
      - uses: actions/upload-pages-artifact@v5
        with:
          path: _build/html

  publish:
    if: github.event_name == 'push'
    needs: test
    runs-on: ubuntu-latest
    permissions:
      contents: write
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: github-pages
      # Colab opens a notebook from a branch, and not from a site.
      - name: Replace the colab branch with the downloadable notebooks
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          tar --extract --file artifact.tar ./_sources
          cd _sources
          git init --initial-branch colab
          git add notebooks/*.ipynb
          git -c user.name="$GITHUB_ACTOR" -c user.email="$GITHUB_ACTOR@users.noreply.github.com" \
            commit --message "Publish $GITHUB_SHA"
          gh auth setup-git
          git push --force "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY.git" colab
      - id: pages
        uses: actions/deploy-pages@v5
