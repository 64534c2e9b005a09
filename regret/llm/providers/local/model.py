"""Load a Hugging Face model, and decode one request at a time with a reused key-value cache."""

import itertools
import threading
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from regret.config.llm import LLM
from regret.config.secrets import masked, resolved
from regret.llm.errors import ContextLengthError, FatalError
from regret.llm.parsing import ReplyFormat
from regret.llm.prompts.turns import as_messages
from regret.llm.providers.backend import Call
from regret.llm.reply import Reply

_MIN_ROOM_FOR_OUTPUT = 16
"""A prompt that leaves fewer tokens than this in the context is refused as too long."""
CHUNK_TOKENS = 1024
"""A long prompt is read so many tokens at a time, to bound the memory of a pass."""
TEMPLATE_ARGUMENTS = "chat_template_kwargs"
"""This parameter goes to the chat template, as at vLLM. All others go to `generate`."""
_SPECIAL_TOKENS = ("bos_token_id", "eos_token_id", "pad_token_id")


@dataclass(eq=False)
class Decoding:
    """One request to a local model: its prompt's tokens, and the tokens generated so far."""

    prompt: list[int]
    options: dict[str, Any]
    """The keyword arguments for the model's `generate`."""
    seed: int
    reply_format: ReplyFormat
    opening: str
    """The start of the reply that the chat template has already written."""
    generated: list[int] = field(default_factory=list)
    cached_tokens: int = 0
    """The number of prompt tokens that were already in the key-value cache."""

    @property
    def max_tokens(self) -> int:
        """The maximum number of tokens to generate."""
        return int(self.options["max_new_tokens"])


def common_prefix_length(first: list[int], second: list[int]) -> int:
    """Return the number of tokens at the start of two lists that are equal."""
    length = min(len(first), len(second))
    if first[:length] == second[:length]:
        return length
    return next(at for at in range(length) if first[at] != second[at])


class ChatTokenizer:
    """A model's tokenizer, which puts a prompt into the model's chat template."""

    def __init__(self, llm: LLM, system: str) -> None:
        """Load the tokenizer, but not the weights."""
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.revision = transformers.utils.hub.resolve_revision(llm.model_name)
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(
            llm.model_name, revision=self.revision, trust_remote_code=False
        )
        self._system, self._arguments = system, llm.params.get(TEMPLATE_ARGUMENTS, {})
        self.is_chat = bool(self._tokenizer.chat_template) and not llm.completions
        self.decode = self._tokenizer.decode

    def render(self, text: str, *, is_answered: bool = False) -> str:
        """Return a prompt inside the chat template, unless this is a completion.

        A conversation that `is_answered` ends with the assistant's message.
        """
        chat = [{"role": "system", "content": self._system}] if self._system else []
        chat += as_messages(text)
        if self.is_chat:
            return str(
                self._tokenizer.apply_chat_template(
                    chat, add_generation_prompt=not is_answered, tokenize=False, **self._arguments
                )
            )
        if len(chat) > 1 or self._arguments:
            raise FatalError(
                "it is asked with no chat template, and so has no place for a system message, "
                f"turns or {TEMPLATE_ARGUMENTS}"
            )
        return text

    def encode(self, text: str) -> list[int]:
        """Return a prompt's token ids, inside the chat template unless this is a completion."""
        encoded = self._tokenizer(self.render(text), add_special_tokens=not self.is_chat)
        return list(encoded["input_ids"])

    def with_ends(self, rendered: str) -> tuple[list[int], list[int]]:
        """Return the token ids of a text from `render`, and the position at which each ends."""
        encoded = self._tokenizer(
            rendered, add_special_tokens=not self.is_chat, return_offsets_mapping=True
        )
        # A token that the tokenizer adds has the offsets (0, 0), wherever it stands.
        ends = itertools.accumulate((end for _, end in encoded["offset_mapping"]), max)
        return list(encoded["input_ids"]), list(ends)


class CausalModel:
    """A causal language model with its tokenizer and one key-value cache."""

    def __init__(self, llm: LLM, system: str) -> None:
        self.llm, self._system = llm, system
        self.network: Any = None
        self.commit = ""
        self.cache: Any = None
        self.cached_ids: list[int] = []
        self.closed = threading.Event()
        self.tokenizer: Any = None
        self._placement: dict[str, str] = {}
        """The precision and the devices of the loaded weights."""

    def load(self, dtype: str | None) -> None:
        """Load the tokenizer and the weights, by default onto a GPU, unless that is done."""
        if self.network is not None:
            return
        import torch
        import transformers

        has_gpu, device = torch.accelerator.is_available(), self.llm.device
        device = device or (str(torch.accelerator.current_accelerator()) if has_gpu else "cpu")
        # On a CPU, half precision is slower, and its answers change with the cache's contents.
        dtype = dtype or ("auto" if has_gpu and device != "cpu" else "float32")
        self.tokenizer = ChatTokenizer(self.llm, self._system)
        self.commit = getattr(self.tokenizer.revision, "resolved", "")
        network = transformers.AutoModelForCausalLM.from_pretrained(
            self.llm.model_name,
            revision=self.tokenizer.revision,
            trust_remote_code=False,
            dtype=dtype,
            device_map="auto" if device == "auto" else None,
        )
        self.network = network if device == "auto" else network.to(device)
        # A checkpoint may bring penalties and cut-offs of its own, which would change the curve.
        tokens = {name: getattr(network.generation_config, name) for name in _SPECIAL_TOKENS}
        network.generation_config = transformers.GenerationConfig(**tokens)
        self._placement = {
            "dtype": str(network.dtype).removeprefix("torch."),
            "device": ", ".join(sorted({str(each.device) for each in network.parameters()})),
        }

    @property
    def context_length(self) -> int | None:
        """The maximum number of tokens that the model can read, if it has a limit."""
        config = self.network.config.get_text_config()
        if config.model_type == "rwkv":  # It gives its training length under this name.
            return None
        return getattr(config, "max_position_embeddings", None)

    @property
    def settings(self) -> dict[str, Any]:
        """The user's parameters, the precision and the devices, which each reply records."""
        return dict(masked(self.llm.params) | self._placement)

    def too_long(self, tokens: int) -> ContextLengthError:
        """Return the error for a prompt of so many tokens, which does not fit the context."""
        return ContextLengthError(
            f"the prompt has {tokens:,} tokens, but the context holds only {self.context_length:,}"
        )

    def prepare(self, call: Call) -> Decoding:
        """Tokenize a prompt and choose its options. Raise if it does not fit the context."""
        ids, params = self.tokenizer.encode("".join(call.blocks)), call.params
        limit = self.context_length
        max_tokens = min(params.max_tokens, limit - len(ids)) if limit else params.max_tokens
        if max_tokens < min(params.max_tokens, _MIN_ROOM_FOR_OUTPUT):
            raise self.too_long(len(ids))
        options: dict[str, Any] = {"max_new_tokens": max_tokens, "do_sample": False}
        if params.temperature:
            sampling = {"temperature": params.temperature, "top_k": 0, "top_p": 1}
            options |= {"do_sample": True, **sampling}
        # A chat template may open the thinking itself, so that the reply has no opening tag.
        opens_thought = self.tokenizer.decode(ids[-8:]).rstrip().endswith("<think>")
        opening = "<think>" if opens_thought else ""
        options |= {k: v for k, v in resolved(self.llm.params).items() if k != TEMPLATE_ARGUMENTS}
        return Decoding(ids, options, call.seed, call.reply_format, opening)

    @property
    def can_crop_cache(self) -> bool:
        """True if the cache can be cropped to a prefix, unlike a recurrent or sliding one."""
        from transformers.cache_utils import DynamicLayer

        layers = getattr(self.cache, "layers", None)
        return bool(layers) and all(type(layer) is DynamicLayer for layer in layers or [])

    @property
    def can_read_in_parts(self) -> bool:
        """True if a cached prefix is what it would be in a pass over any longer text."""
        rope = str(getattr(self.network.config.get_text_config(), "rope_parameters", ""))
        # With these, a token's position encoding depends on the length of the whole input.
        return self.can_crop_cache and "dynamic" not in rope and "longrope" not in rope

    def inference(self) -> AbstractContextManager[None]:
        """Return the context for forward passes over many tokens."""
        from regret.llm.providers.local.onednn import fast_inference

        return fast_inference(self.network)

    def crop_cache_to(self, ids: list[int]) -> int:
        """Crop the cache to the prefix that it shares with `ids`, and return that length."""
        if not self.can_crop_cache:
            return 0
        length = self.cache.get_seq_length()
        shared = common_prefix_length(self.cached_ids[:length], ids)
        if shared < length:
            self.cache.crop(shared - length)
        self.cached_ids = ids[:shared]
        return shared

    def generate(self, decoding: Decoding) -> None:
        """Decode one request with the model's own `generate`, reusing any cached prefix."""
        import torch

        ids = decoding.prompt

        def should_stop(sequences: Any, *_: Any, **__: Any) -> Any:
            decoding.generated = sequences[0, len(ids) :].tolist()
            return torch.tensor([self.should_stop(decoding)], device=sequences.device)

        uses_cache = decoding.options.get("use_cache", True)
        decoding.cached_tokens = self.crop_cache_to(ids[:-1]) if uses_cache else 0
        inputs = torch.tensor([ids], device=self.network.device)
        if decoding.options["do_sample"]:
            torch.manual_seed(decoding.seed)
        output = self.network.generate(
            inputs,
            attention_mask=torch.ones_like(inputs),
            stopping_criteria=[should_stop],
            return_dict_in_generate=True,
            **({"cache": self.cache} if decoding.cached_tokens else {}),
            **decoding.options,
        )
        self.cache, self.cached_ids = output.cache, output.sequences[0].tolist()
        decoding.generated = self.cached_ids[len(ids) :]

    def should_stop(self, decoding: Decoding) -> bool:
        """Return whether decoding can stop: a whole line holds the answer, or the run is over.

        A reply that may have an explanation, or whose last answer counts, is not stopped early.
        """
        reply_format = decoding.reply_format
        if self.closed.is_set():
            return True
        if reply_format.explained or reply_format.read_answer:
            return False
        so_far = Reply(self._text(decoding), "length")
        return (
            so_far.number(reply_format) if reply_format.example_format else so_far.number()
        ) is not None

    def _text(self, decoding: Decoding) -> str:
        text = self.tokenizer.decode(decoding.generated, skip_special_tokens=True)
        return decoding.opening + str(text)

    def reply_to(self, decoding: Decoding) -> Reply:
        """Return a finished decoding as a `Reply`, with its text and its token counts."""
        return Reply(
            self._text(decoding),
            "length" if len(decoding.generated) >= decoding.max_tokens else "stop",
            model=self.llm.model_name,
            input_tokens=len(decoding.prompt),
            cached_tokens=decoding.cached_tokens,
            output_tokens=len(decoding.generated),
            sent=decoding.options | self.settings,
        )
