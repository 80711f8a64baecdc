"""What mypy must infer from the installed package. An ignore that is not needed fails too."""

import subprocess

import ringfence

text: str = ringfence.run(["true"], text=True, input="", capture_output=True, check=True).stdout
data: bytes = ringfence.run(["true"], policy=ringfence.Policy(mode="read-only"), timeout=1).stdout
process: subprocess.Popen[str] = ringfence.Popen(["true"], text=True, stdout=subprocess.PIPE)
denials: tuple[ringfence.Denial, ...] = ringfence.Popen(["true"]).report().denials

wrong: str = ringfence.run(["true"]).stdout  # type: ignore[assignment]
ringfence.Policy(mode="readonly")  # type: ignore[arg-type]
ringfence.run(["true"], env={})  # type: ignore[call-overload]
