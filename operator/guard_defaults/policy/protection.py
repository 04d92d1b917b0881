"""Whether Guard runs in front of the Revisions that get a workload's traffic."""


def gets_token(own: bool | None, accounts: bool | None) -> bool:
    """Whether a pod gets a token, from its and its ServiceAccount's automountServiceAccountToken.

    None stands for a field that is not set.
    """
    return accounts is not False if own is None else own
