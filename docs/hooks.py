"""Build-time steps for the site: the README as its front page, and mathematics as MathML."""

import html
import re
from pathlib import Path

from latex2mathml.converter import convert
from mkdocs.structure.files import File

MATHEMATICS = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)
# As identifiers, these would run into their neighbours.
FUNCTION = re.compile(r"<mi>(ln|log|exp|cos)</mi>")


def on_files(files, config):
    readme = Path(config.config_file_path).with_name("README.md").read_text("utf-8")
    files.append(File.generated(config, "index.md", content=readme.replace("](docs/", "](")))
    return files


def on_page_content(page_html, **_):
    """Browsers draw MathML themselves, so the site loads no script from elsewhere."""

    def render(match):
        is_block = match[1] == "div"
        latex = html.unescape(match[2]).replace(r"\tag", r"\qquad \tag")
        mathml = convert(latex, display="block" if is_block else "inline")
        mathml = FUNCTION.sub(r'<mo lspace="0.17em" rspace="0.17em">\1</mo>', mathml)
        return f"<p>{mathml}</p>" if is_block else mathml

    return MATHEMATICS.sub(render, page_html)
