"""Command lines and print format files for condor_q and condor_history, drawn at random."""

from itertools import chain

ATTRIBUTES = (
    "ClusterId ProcId Owner JobStatus JobUniverse QDate Cmd RequestMemory RequestCpus JobPrio Rank HoldReason "
    "HoldReasonCode ExitCode RemoteHost Word Spaced Void Nope Ratio Below Flag Tags Broken owner"
).split()
EXPRESSIONS = ["ProcId+1", "RequestCpus/2.0", "JobStatus==5", 'strcat(Owner,"x")', "Nope?:7", "size(Tags)"]
# To be submitted with some of the jobs.
ODD_ATTRIBUTES = """+Word = "w$(Process)"
+Spaced = "two words, and \\"more\\""
+Void = undefined
+Ratio = 2.5
+Below = -3
+Flag = true
+Tags = { "a","b","a" }
+Broken = 1 / "a"
"""
CONVERSIONS = ["%d", "%5d", "%-4d", "%03d", "%s", "%8s", "%-8s", "%.3s", "%f", "%.1f", "%7.2f", "%g", "%x", "%v", "%V"]
PRINTAS = {
    "JobStatus": ["JOB_STATUS", "JOB_STATUS_RAW"],
    "JobUniverse": ["JOB_UNIVERSE"],
    "ClusterId": ["JOB_ID"],
    "Owner": ["OWNER"],
    "QDate": ["QDATE", "DATE"],
    "Cmd": ["JOB_COMMAND", "JOB_DESCRIPTION"],
    "RequestMemory": ["READABLE_MB", "READABLE_KB", "READABLE_BYTES", "RUNTIME"],
    "Tags": ["MEMBER_COUNT", "STRINGS_FROM_LIST", "UNIQUE"],
}
SELECTIONS = [["2"], ["1.1"], ["1", "3.0"], ["99"], ["pooluser"], ["-constraint", "ProcId > 0"], ["-const", "Flag"]]


def some(draw, choices, most):
    return draw.sample(choices, draw.randint(1, most))


def perhaps(draw, chance, *choices):
    return draw.choice(choices) if draw.random() < chance else []


def autoformat(draw):
    modifiers = "".join(one for one in "jhlrVtng," if draw.random() < 0.2)
    return ["-af" + ":" * bool(modifiers) + modifiers, *some(draw, ATTRIBUTES + EXPRESSIONS, 4)]


def formats(draw):
    pairs = [
        ["-format", draw.choice(["", "<"]) + draw.choice(CONVERSIONS) + draw.choice(["", " ", "|"]), one]
        for one in some(draw, ATTRIBUTES + EXPRESSIONS, 3)
    ]
    return [*chain.from_iterable(pairs), "-format", "\\n", "ProcId"]


def whole_ads(draw):
    names = some(draw, ATTRIBUTES[:-1], 4)
    names += ["ClusterId"] * ("ProcId" in names)  # or condor_q takes jobs of several clusters for one
    return [draw.choice(["-long", "-json", "-jsonl", "-xml"]), "-attributes", ",".join(names)]


def column(draw):
    attribute = draw.choice(ATTRIBUTES + EXPRESSIONS)
    shown = [["PRINTF", draw.choice(CONVERSIONS)], *(["PRINTAS", name] for name in PRINTAS.get(attribute, ()))]
    words = [
        *perhaps(draw, 0.8, ["AS", "X"], ["AS", "HEADING"], ["AS", '" TWO WORDS"']),
        *perhaps(draw, 0.6, *(["WIDTH", width] for width in ("AUTO", "3", "10", "-3", "-10"))),
        *perhaps(draw, 0.6, *shown),
        *perhaps(draw, 0.2, ["OR", "?"], ["OR", "??"], ["OR", "-"], ["OR", "*"]),
        *perhaps(draw, 0.2, ["TRUNCATE"], ["LEFT"], ["RIGHT"], ["NOPREFIX"], ["NOSUFFIX"]),
    ]
    return "  " + " ".join([attribute, *words])


def print_format(draw):
    options = [
        *perhaps(draw, 0.4, ["BARE"], ["NOTITLE"], ["NOHEADER"], ["NOSUMMARY"]),
        *perhaps(draw, 0.2, ["FIELDSUFFIX", '"|"'], ["FIELDPREFIX", '"<"'], ["RECORDPREFIX", '">"'], ["LABEL"]),
    ]
    lines = [
        " ".join(["SELECT", *options]),
        *(column(draw) for _ in range(draw.randint(1, 4))),
        *perhaps(draw, 0.3, ["WHERE ProcId < 2"], ["WHERE Flag", "AND ProcId > 0"]),
        *perhaps(draw, 0.3, ["SUMMARY STANDARD"], ["SUMMARY NONE"]),
    ]
    return "\n".join(lines) + "\n"


def output_flags(draw, write):
    """``write`` saves a file where the tools run."""
    if (form := draw.choice([autoformat, formats, whole_ads, print_format, None])) is print_format:
        write("drawn.pr", print_format(draw))
        return ["-pr", "drawn.pr"]
    return form(draw) if form else perhaps(draw, 0.3, ["-wide"], ["-wide:60"])


def for_q(draw, write):
    selection = perhaps(draw, 0.4, *SELECTIONS)
    views = [["-hold"], ["-run"], ["-idle"], ["-totals"]]
    if not any("." in word for word in selection):  # or, with these, condor_q drops the job that is named
        views += [["-dag"], ["-batch"]]
    return [*selection, *perhaps(draw, 0.4, *views), *output_flags(draw, write)]


def for_history(draw, write):
    selection, ends = perhaps(draw, 0.4, *SELECTIONS), [["-limit", "2"], ["-match", "1"]]
    if not any(word[0].isdigit() for word in selection):  # or condor_history applies these to the named jobs alone
        ends += [["-scanlimit", "3"], ["-since", "2.0"]]
    return [*selection, *perhaps(draw, 0.3, ["-forwards"]), *perhaps(draw, 0.3, *ends), *output_flags(draw, write)]
