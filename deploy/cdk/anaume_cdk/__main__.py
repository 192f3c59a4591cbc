"""What the CDK command runs."""

import sys

from aws_cdk import App

from anaume_cdk.options import OptionError
from anaume_cdk.stacks import add_stacks

app = App()
try:
    add_stacks(app)
except OptionError as error:
    sys.exit(f"anaume: {error}")
app.synth()
