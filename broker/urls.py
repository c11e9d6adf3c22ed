from django.contrib import admin
from django.urls import include, path, re_path
from django.views.generic import RedirectView
from drf_spectacular.views import SpectacularAPIView, SpectacularSwaggerView
from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.routers import SimpleRouter

from broker.api import health
from broker.api.accounts import TokenEndpoint, UserEndpoint, WhoAmI
from broker.api.brokerage import BrokerageEndpoint, ExplainEndpoint, MatchEndpoint
from broker.api.fallback import NoSuchEndpoint
from broker.api.metrics import Metrics
from jobs.api.at_sites import SiteWorkEndpoint
from jobs.api.attempts import AttemptEndpoint, AttemptFileSetEndpoint
from jobs.api.file_sets import FileSetEndpoint, UploadEndpoint
from jobs.api.job_files import JobFilesEndpoint
from jobs.api.jobs import JobEndpoint
from jobs.api.projects import ProjectEndpoint
from jobs.api.secrets import SecretEndpoint
from jobs.api.transfers import PieceEndpoint
from jobs.api.usage import UsageEndpoint
from sites.api.executors import ExecutorEndpoint
from sites.api.nodes import NodeEndpoint
from sites.api.pilot import PilotEndpoint
from sites.api.sites import ImportEndpoint, SiteEndpoint
from sites.api.summary import SummaryEndpoint

router = SimpleRouter(trailing_slash=False)
router.register("jobs", JobEndpoint, "job")
router.register("sites", SiteWorkEndpoint, "site-work")
router.register("sites", SiteEndpoint, "site")
router.register("sites", ExecutorEndpoint, "executor")
router.register(r"sites/(?P<site>[^/]+)/nodes", NodeEndpoint, "node")
router.register("jobs", ExplainEndpoint, "job-brokerage")
router.register("jobs", JobFilesEndpoint, "job-files")
router.register("uploads", UploadEndpoint, "upload")
router.register(r"sites/(?P<site>[^/]+)/attempts", AttemptEndpoint, "attempt")
router.register(
    r"sites/(?P<site>[^/]+)/attempts/(?P<attempt>[0-9]{1,18})/files",
    AttemptFileSetEndpoint,
    "attempt-file-set",
)
router.register("files", FileSetEndpoint, "file-set")
router.register("pieces", PieceEndpoint, "piece")
router.register("secrets", SecretEndpoint, "secret")
router.register("match", MatchEndpoint, "match")
router.register("brokerage", BrokerageEndpoint, "brokerage")
router.register("gpu-summary", SummaryEndpoint, "summary")
router.register("imports", ImportEndpoint, "import")
router.register("pilot", PilotEndpoint, "pilot")
router.register("projects", ProjectEndpoint, "project")
router.register("users", UserEndpoint, "user")
router.register("tokens", TokenEndpoint, "token")

schema = SpectacularAPIView.as_view(content_negotiation_class=DefaultContentNegotiation)

urlpatterns = [
    path("api/v1/", include(router.urls)),
    path("api/v1/usage", UsageEndpoint.as_view({"get": "retrieve"})),
    path("api/v1/me", WhoAmI.as_view({"get": "retrieve"})),
    re_path("^api/v1(/|$)", NoSuchEndpoint.as_view()),
    path("api/schema/", schema, name="schema"),
    path("api/docs/", SpectacularSwaggerView.as_view()),
    path("healthz", health.healthz),
    path("metrics", Metrics.as_view()),
    path("livez", health.livez),
    path("admin/", admin.site.urls),
    path("", RedirectView.as_view(url="/admin/")),
]

handler400 = "broker.api.fallback.bad_request"
handler500 = "broker.api.fallback.server_error"
