from broker.admin.panels import Panel, badge, joined
from gpubroker.protocol.explanations import Explanation

_MOST_SITES = 60


def explanation_panel(explanation: Explanation) -> Panel:
    sites = explanation.why_by_site()
    rows = [[site.site, badge(site.verdict), "\n".join(why)] for site, why in sites[:_MOST_SITES]]
    more = f" (The first {_MOST_SITES} sites are listed.)" * (len(sites) > _MOST_SITES)
    note = joined([badge(explanation.verdict), explanation.summary + more], " ")
    return Panel("Explanation", ["Site", "Verdict", "Why"], rows, "", note)
