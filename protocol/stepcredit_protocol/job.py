"""The job file, which is also the body of `POST /v1/jobs`.

Defaults are the recipe that the papers used on ALFWorld.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from stepcredit_protocol.validation import Section


def _one_error(expected: str) -> WrapValidator:
    """Report a union's failure once, instead of once for each member."""

    def check(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(f"should be {expected}, not {value!r}") from None

    return WrapValidator(check)


Name = Annotated[str, Field(min_length=1, max_length=1024)]
CountOrAll = Annotated[NonNegativeInt | Literal["all"], _one_error("a whole number or 'all'")]


class ModelSpec(Section):
    name: Name
    lora_rank: PositiveInt | None = None
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    chat_template_kwargs: dict[str, JsonValue] = {}
    image_kwargs: dict[str, JsonValue] = {}


class EnvSpec(Section):
    name: Name
    options: dict[str, JsonValue] = {}
    timeout: PositiveFloat = 300.0
    isolated: bool = False


class AgentSpec(Section):
    actions: Literal["free", "raw", "choice"] = "free"
    history: CountOrAll = 2
    history_content: Literal["action", "reply", "template"] | None = None
    prompt: str | None = None
    parser: Name | None = None
    max_steps: PositiveInt = 50
    max_prompt_tokens: PositiveInt = 2048
    max_reply_tokens: PositiveInt = 512

    @property
    def shown_history(self) -> str:
        return self.history_content or ("reply" if self.history == "all" else "action")

    @model_validator(mode="after")
    def _parser_needs_free_actions(self) -> Self:
        if self.parser and self.actions != "free":
            raise ValueError(f"a parser applies to free actions only, not to {self.actions}")
        return self


class CreditSpec(Section):
    """A method's name. Its options stand beside it, and the method checks them."""

    model_config = ConfigDict(extra="allow")

    method: Name = "gated-bepo"

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class RolloutSpec(Section):
    groups: int = Field(16, ge=1, le=4096)
    group_size: int = Field(8, ge=2, le=1024)
    temperature: PositiveFloat = 1.0
    max_staleness: int = Field(0, ge=0, le=16)
    max_concurrent_episodes: PositiveInt = 128

    @model_validator(mode="before")
    @classmethod
    def _no_truncated_sampling(cls, data: Any) -> Any:
        for key in ("top_p", "top_k"):
            if isinstance(data, dict) and key in data:
                raise ValueError(
                    f"{key} is not supported, because the learner would score another "
                    "distribution than the one sampled. Lower the temperature instead"
                )
        return data


class TrainSpec(Section):
    updates: PositiveInt = 150
    learning_rate: PositiveFloat | None = None
    weight_decay: NonNegativeFloat = 0.01
    max_grad_norm: PositiveFloat = 1.0
    kl: NonNegativeFloat = 0.01
    entropy: NonNegativeFloat = 0.001
    clip: float = Field(0.2, gt=0, lt=1)
    minibatch_steps: PositiveInt = 256
    epochs: PositiveInt = 1
    share_prefixes: bool = True
    pack_tokens: PositiveInt = 2048
    activation_checkpointing: bool = False
    checkpoint_every: NonNegativeInt = 20
    keep_checkpoints: PositiveInt = 2
    tensorboard: bool = False


class EvalSpec(Section):
    tasks: CountOrAll = 128
    every: NonNegativeInt = 5
    temperature: NonNegativeFloat = 0.4
    splits: list[Name] = Field(["eval"], min_length=1)
    metric: Literal["success_rate", "score", "reward"] = "success_rate"

    @model_validator(mode="after")
    def _distinct_splits(self) -> Self:
        if len(set(self.splits)) < len(self.splits):
            raise ValueError("splits names a split twice")
        return self


class ResourceSpec(Section):
    engine: Literal["auto", "transformers", "vllm"] = "auto"
    env_workers: PositiveInt = 1
    inference: PositiveInt = 1
    learners: PositiveInt = 1
    tensor_parallel: PositiveInt = 1
    colocate: bool = True
    cpus: PositiveFloat | None = None
    cache_mb: PositiveInt | None = None

    @model_validator(mode="after")
    def _tensor_parallel_needs_vllm(self) -> Self:
        if self.tensor_parallel > 1 and self.engine == "transformers":
            raise ValueError("tensor_parallel above 1 needs the engine vllm")
        return self


class JobSpec(Section):
    name: Name | None = None
    seed: int = Field(0, ge=0, lt=2**63)
    model: ModelSpec
    env: EnvSpec
    agent: AgentSpec = AgentSpec()
    credit: CreditSpec = CreditSpec()
    rollout: RolloutSpec = RolloutSpec()
    train: TrainSpec = TrainSpec()
    eval: EvalSpec = EvalSpec()
    resources: ResourceSpec = ResourceSpec()

    @property
    def learning_rate(self) -> float:
        return self.train.learning_rate or (1e-5 if self.model.lora_rank else 1e-6)

    @model_validator(mode="before")
    @classmethod
    def _empty_sections(cls, data: Any) -> Any:
        """A section whose keys are all commented out reads as null, and means its defaults."""
        if not isinstance(data, dict):
            return data
        return {k: v for k, v in data.items() if v is not None or k not in cls.model_fields}
