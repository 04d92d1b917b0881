"""The leader's registration of the webhooks with the API server.

    webhooks               what the two webhook configurations should hold
    match_conditions       which writes each entry is called for, with `match_rules`
    webhook_reconciler     keeps both configurations so
    webhook_configuration  writes one of them
    paths                  the URL paths that only the API server may know
    platforms              the namespace exclusions that a platform adds, which are kept
    probe                  proves that the API server calls them

A webhook entry is "closed" if its failurePolicy is Fail, and "open" if it is Ignore.
"""
