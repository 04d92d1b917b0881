"""The flags that choose a cluster, named as in kubectl. Light, since `--help` imports it."""

import argparse


def add(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("--kubeconfig", metavar="FILE", help="instead of KUBECONFIG")
    flag("--context", metavar="NAME", help="the kubeconfig context to use")
    flag("--as", dest="as_user", type=_name, metavar="USER", help="impersonate this user")
    flag(
        "--as-group",
        dest="as_groups",
        action="append",
        type=_name,
        metavar="GROUP",
        help="with --as, impersonate this group; repeat it for several",
    )


def for_kubectl(arguments: argparse.Namespace) -> list[str]:
    """The flags that make kubectl connect as this command does. They are not quoted for a shell."""
    given = [("kubeconfig", arguments.kubeconfig), ("context", arguments.context)]
    return [f"--{flag}={value}" for flag, value in given if value] + impersonation(arguments)


def impersonation(arguments: argparse.Namespace) -> list[str]:
    given = vars(arguments)
    user = [f"--as={given['as_user']}"] if given.get("as_user") else []
    return user + [f"--as-group={group}" for group in given.get("as_groups") or ()]


def _name(text: str) -> str:
    # A script's unset variable must not leave the command with the user's own rights.
    if not text.strip():
        raise argparse.ArgumentTypeError("it is empty")
    return text
