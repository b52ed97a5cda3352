"""The form as the browser holds it, and the way between that and a case."""
