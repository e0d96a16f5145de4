"""Telling "too long" from other errors."""

import pytest
from botocore.exceptions import ClientError

from provenance_es.calls.failures import failure


def bedrock(code, message):
    return ClientError({"Error": {"Code": code, "Message": message}, "ResponseMetadata": {"HTTPStatusCode": 400}}, "C")


@pytest.mark.parametrize(
    ("error", "size", "limit"),
    [
        (
            "This model's maximum context length is 8192 tokens. However, your messages resulted in 9,001 tokens.",
            9001,
            8192,
        ),
        ("prompt is too long: 210000 tokens > 200000 maximum", 210000, 200000),
        ("The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).", 1200000, 1048576),
        ("Prompt contains 40000 tokens, too large for model with 32768 maximum context length", 40000, None),
        ("the request exceeds the available context size, try increasing it", None, None),
        ({"error": {"code": "context_length_exceeded", "message": "No."}}, None, None),
        ({"status": 413}, None, None),
        (bedrock("ValidationException", "Input is too long for requested model."), None, None),
    ],
)
def test_too_long_is_known_in_each_provider_s_words(error, size, limit):
    read = failure(error)
    assert (read.ending, read.input_tokens, read.limit) == ("too-long", size, limit)


@pytest.mark.parametrize(
    "error",
    [
        {"status": 429, "error": {"message": "Request too large for m on tokens per min: Limit 30000"}},
        bedrock("ThrottlingException", "Too many input tokens, please wait"),
        "max_tokens is too large: 90000. This model supports at most 16384 completion tokens",
        "Invalid 'tools[0].name': string too long",
        "context deadline exceeded",
        TimeoutError("The request took too long"),
        None,
    ],
)
def test_other_errors_are_not_taken_for_it(error):
    assert failure(error).ending == "error"


def test_a_wrapped_error_is_read_through_its_cause():
    wrapper = RuntimeError("the model failed")
    wrapper.__cause__ = bedrock("ValidationException", "Input is too long")
    assert (failure(wrapper).ending, failure(wrapper).stop, failure(wrapper).status) == (
        "too-long",
        "ValidationException",
        400,
    )
