"""Figures, from plain data to PNG, PDF and the web page.

`plots` and `row_plots` turn a view's numbers into a `Layout`, which `marks` defines. `drawing`
draws that with matplotlib, `figure_spec` saves it, and `for_page` scales it for the web page.
"""
