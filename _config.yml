title: Wide networks as Gaussian processes
author: The nngp authors
copyright: "2026"
only_build_toc_files: true
exclude_patterns: [_build, .venv, .envs, .pytest_cache, .hypothesis, .mypy_cache, .ruff_cache]

# The pages show the stored outputs, and `pytest --nbval` vouches for them.
execute:
  execute_notebooks: "off"

launch_buttons:
  notebook_interface: ""
  colab_url: ""

sphinx:
  extra_extensions:
    - sphinx.ext.autodoc
    - sphinx-mathjax-offline
  local_extensions:
    pages: _ext
    results: _ext
    downloads: _ext
  config:
    autodoc_member_order: bysource
    autodoc_typehints: none
    # Centring would waste a phone's width on a margin to match the equation's number.
    mathjax3_config:
      chtml: {displayAlign: left, displayIndent: 1em}
    default_role: code
    myst_heading_anchors: 3
    nb_merge_streams: true
    nb_code_prompt_show: Show the code
    nb_code_prompt_hide: Hide the code
    html_theme_options:
      navbar_persistent: []
      home_page_in_toc: true
      use_download_button: true
      search_bar_text: Search the book
