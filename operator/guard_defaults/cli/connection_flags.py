"""The flags that choose a cluster, named as in kubectl. Light, since `--help` imports it."""

import argparse


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--kubeconfig", metavar="FILE", help="instead of KUBECONFIG")
    parser.add_argument("--context", metavar="NAME", help="the kubeconfig context to use")
