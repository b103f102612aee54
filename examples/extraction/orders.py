"""The schema of the output."""

from typing import Literal

from pydantic import BaseModel, Field


class Customer(BaseModel):
    name: str
    city: str | None = None


class Item(BaseModel):
    product: str
    quantity: int = Field(gt=0)


class Order(BaseModel):
    customer: Customer
    items: list[Item]
    shipping: Literal["standard", "express"]
