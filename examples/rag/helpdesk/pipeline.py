"""The DSPy program."""

import dspy

from .search import find_articles


class Helpdesk(dspy.Module):
    def __init__(self) -> None:
        super().__init__()
        self.respond = dspy.Predict(dspy.Signature("articles, question -> answer", "Answer the customer's question."))

    def forward(self, question: str) -> dspy.Prediction:
        return self.respond(articles="\n".join(find_articles(question)), question=question)
