"""One HTML file that needs no network: the look and the code that all pages share."""

from harness._page._render import render_page

__all__ = ["render_page"]
