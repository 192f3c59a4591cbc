"""The two places to serve from that are not an ordinary store."""

from pathlib import Path

from anaume.bundle.manifest import ModelId, read_manifest
from anaume.bundle.store import Store, StoredBundle
from anaume.errors import BadBundle, BundleError, UnknownModel


class LoneBundle(Store):
    """One bundle, served under the name in its manifest. Its files may be links, since the operator chose it."""

    def __init__(self, root: Path, model_id: ModelId) -> None:
        super().__init__(root)
        self.bundle = StoredBundle(model_id, root)

    def scan(self) -> list[StoredBundle]:
        return [self.bundle]

    def find(self, name: str, version: str | None, path: str | None) -> StoredBundle:
        if path or name != self.bundle.id.name or version not in (None, self.bundle.id.version):
            raise UnknownModel(f"This service was given the one bundle {self.bundle.id}, not a store.")
        return self.bundle

    def check(self, bundle: StoredBundle) -> None:
        return

    def write_default(self, bundle: StoredBundle) -> bool:
        return True


class MultiModelFolder(Store):
    """Where a SageMaker multi-model endpoint puts bundles. SageMaker says which to load, and under what name."""

    is_multi_model = True

    def find(self, name: str, version: str | None, path: str | None) -> StoredBundle:
        folder = super().find(name, version, path).folder
        try:
            return StoredBundle(ModelId(name, read_manifest(folder, check_files=False).version), folder)
        except BundleError as error:
            raise BadBundle(str(error)) from None

    def path_of(self, bundle: StoredBundle) -> str:
        return str(bundle.folder)
