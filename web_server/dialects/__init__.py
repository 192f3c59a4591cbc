"""The wire formats that the gateway speaks beside its own. If two claim a body, the earlier one gets it."""

from web_server.dialects import huggingface, kserve, mlflow, sagemaker, tei, torchserve

DIALECTS = (mlflow.DIALECT, huggingface.DIALECT, sagemaker.DIALECT, torchserve.DIALECT, kserve.DIALECT, tei.DIALECT)
