"""The GitHub App: its credentials, its tokens, its creation and its missed deliveries."""

from selfdebug.bot.server.github_app.app import App, InstalledRepo, NotServed, load_app

__all__ = ["App", "InstalledRepo", "NotServed", "load_app"]
