"""The Gradio page, and the fence around it."""

import html
import re
from collections.abc import Awaitable, Callable
from importlib.resources import files

import gradio as gr
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from cbmzoo._helpers.text import RESEARCH_ONLY
from cbmzoo.review.session import MOST_UPLOAD_BYTES, ReviewSession, Tab

HOST = "127.0.0.1"
# Gradio's routes that send files, or fetch and pass on other addresses. The page needs none.
_CLOSED = re.compile(r"/(gradio_api/)?(file[=/]|proxy=|stream/|custom_component|deep_link|vibe)")
_POLICY = (
    "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'; "
    "form-action 'self'; frame-ancestors 'none'"
)


def build(session: ReviewSession) -> gr.Blocks:
    config = session.model.config
    title = html.escape(f"{config.method.name} on {config.data.name}").replace("{", "&#123;")

    def shown(tab: Tab, action: str, details: dict[str, object]) -> tuple[str, object]:
        before, view = tab.picture, session.act(tab, action, details)
        return view, gr.skip() if tab.picture is before else session.picture(tab)

    def start(tab: Tab) -> tuple[str, object]:
        return shown(tab, "go", {"place": 0})

    def receive(tab: Tab, path: str) -> tuple[str, object, None]:
        return *shown(tab, "upload", {"path": path}), None

    def respond(tab: Tab, event: gr.EventData) -> tuple[str, object]:
        # The browser must never name a path: only a file that it uploaded is opened.
        action = str(event.action)
        return shown(
            tab, "go" if action == "upload" else action, {"place": tab.place} | event._data
        )

    page = gr.Blocks(title="cbmzoo", analytics_enabled=False)
    with page:
        tab = gr.State(Tab())
        heading = f'<h1>Check the concepts: {title}</h1><p id="notice">{RESEARCH_ONLY}</p>'
        gr.HTML(heading, elem_id="heading", apply_default_css=False)
        with gr.Row():
            with gr.Column(scale=2, min_width=260):
                picture = gr.HTML(apply_default_css=False)
                upload = gr.File(label="An image of your own", height=150)
            with gr.Column(scale=4):
                view = gr.HTML(js_on_load=_asset("view.js"), apply_default_css=False)
        events: list[tuple[Callable[..., object], Callable[..., object], list[object]]] = [
            (page.load, start, []),
            (upload.upload, receive, [upload]),
            (view.submit, respond, []),
        ]
        for listen, handle, more in events:
            listen(
                handle,
                [tab, *more],
                [view, picture, *more],
                queue=False,
                show_progress="hidden",
                api_visibility="private",
            )
    return page


def launch(page: gr.Blocks, port: int | None) -> str:
    """Starts the server in the background, and returns its address."""
    fence = [
        # Another site's name that resolves to this machine must not be able to read the cases.
        Middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"]),
        Middleware(BaseHTTPMiddleware, dispatch=_fenced),
    ]
    system: list[str] = ["system-ui", "sans-serif"]
    # Every setting that an environment variable could turn outwards is given here.
    _, address, _ = page.launch(
        server_name=HOST,
        server_port=port,
        share=False,
        ssr_mode=False,
        mcp_server=False,
        pwa=False,
        enable_monitoring=False,
        run_history=False,
        footer_links=[],
        max_file_size=MOST_UPLOAD_BYTES,
        theme=gr.themes.Base(font=system, font_mono=["monospace"]),
        css=_asset("page.css"),
        app_kwargs={"middleware": fence},
        prevent_thread_lock=True,
        quiet=True,
    )
    return address


async def _fenced(request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
    if _CLOSED.match(request.url.path):
        return PlainTextResponse("This page serves no files.", 403)
    response = await proceed(request)
    response.headers["Content-Security-Policy"] = _POLICY
    return response


def _asset(name: str) -> str:
    return (files(__package__) / name).read_text(encoding="utf-8")
