"""`anaume models`: lists, loads, switches and unloads the models of a running service."""

from typing import TYPE_CHECKING, Annotated

import typer

from anaume.errors import AnaumeError
from anaume_cli.calls import LOCAL_URL, AsJson, Url

if TYPE_CHECKING:
    from anaume.api.service import StoredModel
    from anaume_cli.management import Management

app = typer.Typer(
    no_args_is_help=True,
    help="List, load, switch and unload the models of a running service.",
    epilog="\b\nExample:\n  anaume models use ja:2",
)

AdminKey = Annotated[str | None, typer.Option(help="The service's admin key.", envvar="ANAUME_ADMIN_KEY")]
Version = Annotated[str, typer.Argument(metavar="NAME:VERSION", help="As 'anaume models list' shows it.")]


@app.command("list")
def list_versions(url: Url = LOCAL_URL, admin_key: AdminKey = None, as_json: AsJson = False) -> None:
    """List every version in the store. It says which are defaults, and which are loaded."""
    from anaume_cli.report import print_versions

    with _connect(url, admin_key) as service:
        listing = service.versions()
    if as_json:
        print(listing.model_dump_json(exclude_none=True))
    else:
        print_versions(listing.models)


@app.command()
def load(model: Version, url: Url = LOCAL_URL, admin_key: AdminKey = None) -> None:
    """Load a version from the store, so that requests can name it. The default version stays as it is."""
    with _connect(url, admin_key) as service:
        loaded = service.change("load", model)
    label = _label(loaded)
    print(f"Loaded {label}." + ("" if loaded.default else f" It answers only the requests that name {label}."))


@app.command()
def use(model: Version, url: Url = LOCAL_URL, admin_key: AdminKey = None) -> None:
    """Make a version the default, to switch or to roll back. It is loaded first if it must be."""
    with _connect(url, admin_key) as service:
        defaults = {each.name: _label(each) for each in service.versions().models if each.default}
        new = service.change("set-default", model)
    if old := defaults.get(new.name):
        change = "as it was before" if old == _label(new) else f"in place of {old}"
        print(f"{_label(new)} is the default version, {change}.")
    else:
        print(f"{_label(new)} now answers the requests that name {new.name}.")
    if not new.saved:
        print("The choice could not be saved in the store, so another server that reads the store will not make it.")


@app.command()
def unload(
    model: Version,
    force: Annotated[bool, typer.Option("--force", help="Unload even a model's last version.")] = False,
    url: Url = LOCAL_URL,
    admin_key: AdminKey = None,
) -> None:
    """Stop serving a version, and free its memory. Its requests are answered first, and its folder stays."""
    with _connect(url, admin_key) as service:
        # The call itself takes a model's last version, so a release whose switch had failed would end in an outage.
        for each in () if force else service.versions().models:
            if each.default and model in (each.name, _label(each)):
                raise AnaumeError(
                    f"{_label(each)} is the default version; make another the default first. "
                    f"To stop serving {each.name} altogether, unload this version last, with --force."
                )
        unloaded = service.change("unload", model)
    print(f"Unloaded {_label(unloaded)}.")


def _label(version: "StoredModel") -> str:
    return f"{version.name}:{version.version}"


def _connect(url: str, admin_key: str | None) -> "Management":
    from anaume_cli.management import Management

    return Management(url, admin_key)
