"""A real MLflow registry in SQLite, with MLflow kept off the network. Import this before mlflow."""

import functools
import json
import os
from contextlib import contextmanager
from unittest import mock

os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}

import mlflow
import mlflow.transformers
from mlflow.pyfunc import scoring_server

from tests.support.tracing import offline_hub


class Registry:
    def __init__(self, folder):
        self._folder, self.uri = folder, f"sqlite:///{folder}/mlflow.db"
        self.environment = {"MLFLOW_TRACKING_URI": self.uri, "MLFLOW_REGISTRY_URI": self.uri}
        self.client = mlflow.MlflowClient(self.uri, self.uri)
        self._experiment = self.client.create_experiment("anaume", (folder / "artifacts").as_uri())

    def log(self, name, model, flavor=mlflow.transformers, **options):
        """Logs and registers the next version of `name`; gives MLflow's ModelInfo."""
        # MLflow looks on the Hub for a model card, and without requirements runs the model to infer them.
        with self.in_use(), offline_hub(self._folder / "hub"), mlflow.start_run(experiment_id=self._experiment):
            argument = {"transformers_model" if flavor is mlflow.transformers else "python_model": model}
            return flavor.log_model(
                name="model", registered_model_name=name, pip_requirements=[], **argument, **options
            )

    def load(self, uri):
        """The model as MLflow itself serves it."""
        with self.in_use():
            return mlflow.pyfunc.load_model(uri)

    @contextmanager
    def in_use(self):
        """Points MLflow, in this process and those that it starts, at this registry."""
        with mock.patch.dict(os.environ, self.environment):
            yield self


@functools.cache
def shared_registry(base):
    """One under pytest's `getbasetemp()`, since making its tables takes seconds. Give each model a name of its own."""
    (base / "mlflow").mkdir()
    return Registry(base / "mlflow")


def mlflow_answer(model, body, content_type="application/json"):
    """What MLflow's scoring server answers on /invocations, by the function that its route calls."""
    return json.loads(scoring_server.invocations(body, content_type, model, model.metadata.get_input_schema()).response)
