"""A reply, judged by its text alone."""

from workbench.analysis.plain_text import text_findings


def codes(text, prompt=None, cut_off=None):
    return [each.code for each in text_findings(text, prompt=prompt, cut_off=cut_off)]
