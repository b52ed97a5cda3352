"""Many rows at a glance. A scan and a test share this view, in the terminal, the page and the reports."""
