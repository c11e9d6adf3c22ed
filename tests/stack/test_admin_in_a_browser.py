from playwright.sync_api import expect

from broker.demo.fleet import Card, SimulatedNode, nvidia_xml
from tests.support.samples import SAMPLES


def test_add_a_site_import_a_file_drain_a_node_and_read_an_explanation(live, page, tmp_path):
    file = SAMPLES / "nvidia-smi-xml/h100-x8-v12.xml"
    if not file.exists():
        file, card = tmp_path / file.name, Card("NVIDIA H100 80GB HBM3", 81559, "12.8", "570.1")
        file.write_text(nvidia_xml(SimulatedNode("", "n", card, 8), card))

    page.goto("/admin/")
    page.get_by_label("Username").fill("admin")
    page.locator("#id_password").fill((live.data_dir / "admin.password").read_text().strip())
    page.get_by_role("button", name="Log in").click()
    expect(page.get_by_role("region", name="Needs attention")).to_be_visible()

    page.goto("/admin/sites/site/add/")
    page.locator("#id_name").fill("browsed")
    page.get_by_role("button", name="Save", exact=True).click()

    page.get_by_role("link", name="Import a file").click()
    page.wait_for_url("**/do/import/**")  # the theme's scripts must have had their turn
    page.locator("#id_file").set_input_files(file)
    page.get_by_label("Reason").fill("new machine")
    page.get_by_role("button", name="Import a file").click()
    expect(page.get_by_text("8 GPUs added: H100 80GB")).to_be_visible()
    assert live.listed("sites/browsed/nodes") == []
    page.get_by_role("button", name="Import", exact=True).click()
    page.get_by_role("link", name="Back to browsed").click()
    expect(page.get_by_role("region", name="GPU summary")).to_contain_text("80GB (81559 MiB)")

    page.get_by_role("link", name="nodes", exact=True).click()
    page.get_by_role("link", name="h100-x8-v12", exact=True).click()
    page.get_by_role("link", name="Drain").click()
    page.get_by_label("Reason").fill("firmware")
    page.get_by_role("button", name="Drain").click()
    expect(page.get_by_role("region", name="Journal")).to_contain_text("firmware")

    page.goto(f"/admin/jobs/job/{live.submit(gpu={'vram': '80GB'}, sites=['browsed'])}/change/")
    expect(page.get_by_role("region", name="Explanation")).to_contain_text(
        "h100-x8-v12 is being drained"
    )
