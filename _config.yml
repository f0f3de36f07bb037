title: Wide networks as Gaussian processes
author: The nngp authors
copyright: "2026"
only_build_toc_files: true
exclude_patterns: [_build, .venv, .envs, .pytest_cache, .hypothesis, .mypy_cache, .ruff_cache, .jax_cache]

# The pages show the stored outputs, and `pytest --nbval` vouches for them.
execute:
  execute_notebooks: "off"

launch_buttons:
  notebook_interface: ""
  colab_url: ""

sphinx:
  extra_extensions:
    - sphinx.ext.autodoc
  local_extensions:
    pages: _ext
    results: _ext
    bibliography: _ext
    downloads: _ext
    docstrings: _ext
    source_links: _ext
    offline_mathjax: _ext
    stamp: _ext
  config:
    autodoc_member_order: bysource
    autodoc_typehints: none
    autodoc_default_options:
      members: true
      special-members: __call__
      inherited-members: true
    # An example is copied without its prompts and outputs.
    copybutton_prompt_text: '>>> |\.\.\.(?: |$)'
    copybutton_prompt_is_regexp: true
    # MathJax's menu would load parts of it that the site does not ship.
    mathjax3_config:
      options: {enableMenu: false}
    templates_path: [_templates]
    html_context: {default_mode: auto}
    # _static/figures.js enlarges a figure in place.
    html_scaled_image_link: false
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
