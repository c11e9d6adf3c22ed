"""Everything comes from the environment. docs/operating.md lists the variables."""

import environ

from broker.engine import DEFAULT_HOLD_AFTER_S
from broker.stack import DEFAULT_DATA_DIR, DEFAULT_WEB_THREADS

env = environ.Env()

SECRET_KEY = env.str("GPUBROKER_SECRET_KEY")
ALLOWED_HOSTS = env.list("GPUBROKER_ALLOWED_HOSTS", default=["localhost", "127.0.0.1", "[::1]"])
REDIS_URL = env.str("REDIS_URL")
FILE_STORE = env.str("GPUBROKER_FILE_STORE", default="") or f"{DEFAULT_DATA_DIR / 'files'}"
# The first encrypts people's secrets, and any may decrypt them.
ENCRYPTION_KEYS = [*env.list("GPUBROKER_ENCRYPTION_KEYS", default=[]), SECRET_KEY]
WEB_THREADS = int(env.str("GPUBROKER_WEB_THREADS", default="") or DEFAULT_WEB_THREADS)
REQUESTS_PER_S = env.float("GPUBROKER_REQUESTS_PER_S", default=200)
MOST_WAITING_JOBS = env.int("GPUBROKER_MOST_WAITING_JOBS", default=500_000)
METRICS_TOKEN = env.str("GPUBROKER_METRICS_TOKEN", default="")
KEEP_JOBS_DAYS = env.float("GPUBROKER_KEEP_JOBS_DAYS", default=90)
KEEP_FILES_DAYS = env.float("GPUBROKER_KEEP_FILES_DAYS", default=30)
KEEP_HISTORY_DAYS = env.float("GPUBROKER_KEEP_HISTORY_DAYS", default=365)
HOLD_AFTER_S = env.float("GPUBROKER_HOLD_AFTER_S", default=DEFAULT_HOLD_AFTER_S)

DATABASES = {
    "default": env.db_url("DATABASE_URL") | {"CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": True}
}
DATABASES["default"].setdefault("OPTIONS", {}).setdefault("connect_timeout", 5)
DATABASES["default"]["OPTIONS"].setdefault("prepare_threshold", 5)  # only `core.sql` prepares
DATABASES["default"]["DISABLE_SERVER_SIDE_CURSORS"] = True  # they do not survive PgBouncer
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

INSTALLED_APPS = [
    "broker",  # first, so that its templates win
    "unfold.apps.BasicAppConfig",
    "broker.admin.apps.AdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.postgres",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "core",
    "sites",
    "jobs",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "broker.middleware.api_first",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
ROOT_URLCONF = "broker.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("MinimumLength", "CommonPassword")
]
TIME_ZONE = "UTC"
USE_I18N = False
STATIC_URL = "static/"
WHITENOISE_USE_FINDERS = True  # serves straight from the installed packages, with no collect step
DATA_UPLOAD_MAX_MEMORY_SIZE = 128 << 20  # `kubectl get nodes -o json` is about 16 kB a node

BEHIND_TLS_PROXY = env.bool("GPUBROKER_BEHIND_TLS_PROXY", default=False)
if BEHIND_TLS_PROXY:
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_REDIRECT_EXEMPT = ["^healthz", "^livez"]
    SECURE_HSTS_SECONDS = 365 * 86_400
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True

UNFOLD = {
    "SITE_TITLE": "gpubroker",
    "SITE_HEADER": "gpubroker",
    "SITE_SYMBOL": "memory",
    "SITE_URL": None,
    "SHOW_HISTORY": False,  # the journal replaces it
    "STYLES": ["/static/broker/admin.css"],
    "SIDEBAR": {"navigation": "broker.admin.navigation.sidebar"},
    "LOGIN": {"form": "broker.admin.login.LimitedLoginForm"},
}
LOGIN_REDIRECT_URL = "/admin/"

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["broker.tokens.BearerAuthentication"],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_THROTTLE_CLASSES": ["broker.throttle.PerCaller"],
    "DEFAULT_PARSER_CLASSES": ["rest_framework.parsers.JSONParser"],  # for the schema alone
    "DEFAULT_RENDERER_CLASSES": ["core.api.bodies.JsonRenderer"],
    "DEFAULT_CONTENT_NEGOTIATION_CLASS": "core.api.bodies.AlwaysJson",
    "DEFAULT_FILTER_BACKENDS": ["core.api.lists.Filters"],
    "DEFAULT_PAGINATION_CLASS": "core.api.lists.Pages",
    "DEFAULT_METADATA_CLASS": None,
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "EXCEPTION_HANDLER": "core.api.failures.answer_failure",
}
SPECTACULAR_SETTINGS = {
    "TITLE": "gpubroker",
    "DESCRIPTION": "Sends each GPU job to hardware that can run it, and says why a job waits.",
    "VERSION": "1",
    "OAS_VERSION": "3.1.0",
    "SCHEMA_PATH_PREFIX": "/api/v1",
    "SERVE_INCLUDE_SCHEMA": False,
    "SERVE_AUTHENTICATION": [],
    "COMPONENT_SPLIT_REQUEST": True,
    "POSTPROCESSING_HOOKS": ["core.api.schema.finish_schema"],
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
    "SWAGGER_UI_SETTINGS": {"deepLinking": True, "validatorUrl": None},
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "json": {
            "()": "pythonjsonlogger.msgspec.MsgspecFormatter",
            "format": "%(levelname)s %(name)s %(message)s",
            "timestamp": "time",
            "rename_fields": {"levelname": "level", "name": "logger"},
        }
    },
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json"}},
    "root": {"handlers": ["stderr"], "level": env.str("GPUBROKER_LOG_LEVEL", default="INFO")},
    "loggers": {"django.request": {"level": "ERROR"}, "celery": {"level": "WARNING"}},
}
