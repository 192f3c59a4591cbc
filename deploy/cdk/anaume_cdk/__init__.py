"""anaume on Amazon ECS, as an AWS CDK app."""
