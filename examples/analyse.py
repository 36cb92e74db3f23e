"""A small job for a sandbox: the longest source files under /src."""

from pathlib import Path

lengths = {path: len(path.read_bytes().splitlines()) for path in Path("/src").rglob("*.c")}
print(f"{len(lengths)} C files, {sum(lengths.values())} lines; the longest:")
for path in sorted(lengths, key=lambda each: -lengths[each])[:3]:
    print(f"{lengths[path]:6} {path}")
