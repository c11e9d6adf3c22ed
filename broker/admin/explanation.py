from broker.admin.panels import Panel, badge, joined
from broker.engine.explain.explanation import Explanation

_MOST_SITES = 60


def explanation_panel(explanation: Explanation) -> Panel:
    chosen = explanation.destination
    order = ("fits", "busy", "never")
    sites = sorted(
        explanation.sites,
        key=lambda s: (not chosen or s.site != chosen.site, order.index(s.verdict)),
    )
    rows: list[list[object]] = []
    for site in sites[:_MOST_SITES]:
        lines = [reason.message for reason in site.reasons]
        if chosen and site.site == chosen.site:
            lines.insert(0, f"chosen: {chosen.node or 'its batch system picks the node'}")
        rows.append([site.site, badge(site.verdict), "\n".join(lines) or "has room too"])
    more = f" (The first {_MOST_SITES} sites are listed.)" * (len(sites) > _MOST_SITES)
    note = joined([badge(explanation.verdict), explanation.summary + more], " ")
    return Panel("Explanation", ["Site", "Verdict", "Why"], rows, "", note)
