"""Checks of a request that others wrote: the SDKs' types, botocore's validation, and real chat templates."""

import json
from collections.abc import Iterator
from functools import cache
from importlib import metadata

from pydantic import TypeAdapter

from tests.support.programs import missing


def check_types(form, request):
    """`request` is what `View.request` gives."""
    if form == "bedrock-converse":
        from botocore.validate import validate_parameters

        validate_parameters({"modelId": "model", **request}, _converse())
    elif form == "gemini":
        from google.genai import types

        types.GenerateContentConfig(**request.get("config", {}))
        for content in request["contents"]:
            types.Content.model_validate(content)
    else:
        for message in request.get("messages") or request["input"]:
            _check_message(form, json.dumps(message))


@cache
def _converse():
    import botocore.session

    return botocore.session.get_session().get_service_model("bedrock-runtime").operation_model("Converse").input_shape


@cache
def _adapter(form):
    from anthropic.types import MessageParam
    from openai.types.chat import ChatCompletionMessageParam
    from openai.types.responses import ResponseInputItemParam

    kinds = {"anthropic": MessageParam, "openai-chat": ChatCompletionMessageParam}
    return TypeAdapter(kinds.get(form, ResponseInputItemParam))


@cache
def _check_message(form, text):
    _drain(_adapter(form).validate_python(json.loads(text)))


def _drain(value):
    """The SDKs type their lists as iterables, which pydantic checks only as they are read."""
    if isinstance(value, dict | list | Iterator):
        for child in value.values() if isinstance(value, dict) else value:
            _drain(child)


@cache
def template(name):
    """One that the package trl ships. It is installed without its dependencies, and never imported."""
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    try:
        path = metadata.distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja")
    except metadata.PackageNotFoundError:
        missing("the templates of `pip install --no-deps trl`")

    def refuse(why):
        raise ValueError(why)

    environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
    given = {"raise_exception": refuse, "bos_token": "", "eos_token": "", "strftime_now": str}
    return environment.from_string(path.read_text(encoding="utf-8"), given)


def check_gemma(chat):
    template("gemma3").render(messages=chat, add_generation_prompt=True)


def check_mistral(chat):
    """Nemo's template, and the validator of Mistral's own library. Only the order is at stake, so ids get its shape."""
    from mistral_common.protocol.instruct.converters import convert_openai_messages
    from mistral_common.protocol.instruct.validator import MistralRequestValidatorV13, ValidationMode

    ids, shaped = {}, json.loads(json.dumps(chat))
    for message in shaped:
        for holder, key in (*((call, "id") for call in message.get("tool_calls", ())), (message, "tool_call_id")):
            if key in holder:
                holder[key] = ids.setdefault(holder[key], f"{len(ids):09}")
    template("mistral_nemo").render(messages=shaped)
    MistralRequestValidatorV13(ValidationMode.serving).validate_messages(convert_openai_messages(shaped))
