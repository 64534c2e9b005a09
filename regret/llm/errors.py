"""The ways in which a request can fail. `retries` decides what to do about each."""

from regret.llm.reply import Reply


class ProviderError(Exception):
    """A request to a model has failed."""

    maybe_billed = False
    """True if the provider may charge for the request even though it failed."""
    usage: Reply | None = None
    """The token counts of the failed request, if the server reported them."""


class RetryableError(ProviderError):
    """A temporary failure: the same request may succeed later."""

    def __init__(
        self,
        message: str,
        *,
        retry_after: float = 0,
        overloaded: bool = False,
        server_is_down: bool = False,
        maybe_billed: bool = False,
    ) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        """The seconds for which the server asked us to wait."""
        self.overloaded = overloaded
        """True if fewer requests should be in flight."""
        self.server_is_down = server_is_down
        """True if any other prompt would have failed in the same way."""
        self.maybe_billed = maybe_billed


class UnreachableError(RetryableError):
    """No connection to the server could be made."""

    def __init__(self, message: str) -> None:
        super().__init__(message, server_is_down=True)


class MaxTokensError(ProviderError):
    """The request's output limit is higher than the model allows."""

    def __init__(self, message: str, allowed: int) -> None:
        super().__init__(message)
        self.allowed = allowed
        """The highest limit that the server accepts, or 0 if it did not say."""


class ContextLengthError(ProviderError):
    """The prompt does not fit the model's context."""


class FatalError(ProviderError):
    """A failure that every later request to this model would meet too, so the learner stops."""


class RefusalError(FatalError):
    """The provider refuses this one prompt, usually because of a content filter.

    That makes one step invalid. Only for a passage that is scored does it stop the learner.
    """


class CannotScoreError(FatalError):
    """The server does not return the probabilities of a prompt's own tokens."""


class RejectedError(FatalError):
    """The server called the request invalid, for a reason that we do not recognise.

    The cause may be one field, this one prompt, or something that all requests share.
    """

    def __init__(self, message: str, details: str) -> None:
        super().__init__(message)
        self.details = details
        """The server's whole error, which may name the field at fault."""
