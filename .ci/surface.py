#!/usr/bin/env python3
"""Prints every public item of some crates, one signature a line, from the folders that rustdoc wrote for them."""

import html
import re
import sys
from pathlib import Path

SIGNATURE = re.compile(r'<pre class="rust item-decl">(.*?)</pre>|<h[34] class="code-header">(.*?)</h[34]>', re.DOTALL)
# What follows these comes from other crates, or is listed on another page too.
FOREIGN = re.compile(r'<h2 id="(?:blanket-implementations|deref-methods|required-|provided-|implementors)')
TRAIT_BODY = re.compile(r'<section id="[^"]*" class="[a-z]+ trait-impl[^"]*">.*?</section>', re.DOTALL)
NOISE = re.compile(r'<summary class="hideme">.*?</summary>|// (?:Required|Provided) \w+( \w+s\b)?', re.DOTALL)
# These are the crate `half`'s.
BORROWED = {"struct.f16.html", "struct.bf16.html"}
UNSTABLE = re.compile(r"\b(Freeze|UnsafeUnpin|StructuralPartialEq) for ")


def plain(markup: str) -> str:
    text = re.sub(r"<[^>]*>", "", NOISE.sub("", markup).replace('<div class="where">', " "))
    return " ".join(html.unescape(text).split()).replace("( ", "(").replace(", )", ")")


def signatures(page: str) -> list[str]:
    found = SIGNATURE.findall(TRAIT_BODY.sub("", FOREIGN.split(page)[0]))
    texts = [plain(declaration or header) for declaration, header in found]
    lines = [line for text in texts for line in re.split(r"(?<=[;{}]) (?=fn |type |const )", text)]
    return [line for line in lines if not UNSTABLE.search(line)]


def print_crate(folder: Path) -> None:
    for module in sorted(index.parent for index in folder.rglob("index.html") if index.parent.name != "prelude"):
        print(f"// {'::'.join(module.relative_to(folder.parent).parts)}")
        for page in sorted(page for page in module.glob("*.*.html") if page.name not in BORROWED):
            for at, line in enumerate(signatures(page.read_text())):
                print(line if at == 0 else f"    {line}")
    if not (folder / "prelude").exists():
        return
    prelude = re.findall(r'<dt id="reexport\.(\w+)"', (folder / "prelude/index.html").read_text())
    prelude += [page.name.split(".")[1] for page in folder.glob("prelude/*.*.html")]
    print(f"pub mod prelude {{ {', '.join(sorted(prelude))} }}")


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        print_crate(Path(argument))
