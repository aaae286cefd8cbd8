"""A host that executes each step as a LangGraph graph, which drafts a reply and then revises it."""

from typing import Any

from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import Runtime
from openai import RateLimitError

from copse import Host, RetryLater, Step

DEFAULT_MODEL = "gpt-5-mini"


async def call_model(state: MessagesState, runtime: Runtime[Step]) -> dict[str, Any]:
    step = runtime.context
    model = ChatOpenAI(model=step.bot.model or DEFAULT_MODEL, max_retries=0)
    message = await model.ainvoke(state["messages"])
    step.transcript.add_message(message.text)
    if usage := message.usage_metadata:
        step.report_usage(input_tokens=usage["input_tokens"], output_tokens=usage["output_tokens"])
    return {"messages": [message]}


def request_revision(state: MessagesState) -> dict[str, Any]:
    return {"messages": [("user", "Correct any errors in your reply, and give it again in full, in the same format.")]}


builder = StateGraph(MessagesState, context_schema=Step)
builder.add_sequence([("draft", call_model), ("request_revision", request_revision), ("revise", call_model)])
graph = builder.add_edge(START, "draft").compile()

host = Host(concurrency=16)


@host.step()
async def run_graph(step: Step) -> str:
    messages: Any = [("system", step.bot.prompt), ("user", step.text)]
    try:
        state = await graph.ainvoke({"messages": messages}, context=step)
    except RateLimitError as error:
        raise RetryLater(30, error.message) from error
    return str(state["messages"][-1].text)


host.run()
