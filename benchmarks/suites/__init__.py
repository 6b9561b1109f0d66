"""One module for each section of the page.

Its docstring opens the section: a title, then the method. ``ORDER`` places it, and ``rows()``
yields its ``Row``s. ``COLUMNS``, if given, replaces the table's heading.
"""
