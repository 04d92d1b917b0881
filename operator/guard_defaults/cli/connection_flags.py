"""The flags that choose a cluster, named as in kubectl. Light, since `--help` imports it."""

import argparse


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--kubeconfig", metavar="FILE", help="instead of KUBECONFIG")
    parser.add_argument("--context", metavar="NAME", help="the kubeconfig context to use")


def for_kubectl(arguments: argparse.Namespace) -> list[str]:
    """The flags that make kubectl connect as this command does. They are not quoted for a shell."""
    given = [("kubeconfig", arguments.kubeconfig), ("context", arguments.context)]
    return [f"--{flag}={value}" for flag, value in given if value]
