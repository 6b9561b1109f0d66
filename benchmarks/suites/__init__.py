"""One module for each section of the page.

Its docstring opens the section: a title, then the method. ``ORDER`` places it, and ``rows()``
yields its ``Row``s. A ``Heading`` among them starts a table with other columns.
"""
