"""Which optimiser is best on the sequential test, and does its policy transfer?"""

from pathlib import Path

from sequential import problem

import jaxstop

result = jaxstop.run_sweep(Path(__file__).with_name("sequential.toml"), "study")
for each in result["best"][1]["variants"]:
    print(each["variant"], each["test"]["mean"], "tied" if each["tied"] else "worse")

study, one_price = jaxstop.load_study("study"), {"price": 0.01}
study.plot("episodes", by="variant", where=one_price).savefig("curves.png")
study.plot("time", by="variant").savefig("frontier.png")
others = {signal: problem(signal) for signal in (0.2, 0.35, 0.5, 0.65)}
study.plot("signal", by="variant", where=one_price, on=others).savefig("transfer.png")
