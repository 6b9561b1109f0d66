"""A Markdown extension for the site, which turns the mathematics into MathML.

Browsers draw MathML themselves, so the site loads no script from elsewhere.
"""

import html
import re

from latex2mathml.converter import convert
from markdown import Extension
from markdown.postprocessors import Postprocessor

MATHEMATICS = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)
# As identifiers, these would run into their neighbours.
FUNCTION = re.compile(r"<mi>(ln|log|exp|cos)</mi>")


def render(match):
    is_block = match[1] == "div"
    latex = html.unescape(match[2]).replace(r"\tag", r"\qquad \tag")
    mathml = convert(latex, display="block" if is_block else "inline")
    mathml = FUNCTION.sub(r'<mo lspace="0.17em" rspace="0.17em">\1</mo>', mathml)
    return f"<p>{mathml}</p>" if is_block else mathml


class Renderer(Postprocessor):
    def run(self, text):
        return MATHEMATICS.sub(render, text)


class MathML(Extension):
    def extendMarkdown(self, md):
        md.postprocessors.register(Renderer(md), "mathml", 0)
