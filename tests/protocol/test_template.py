"""The syntax of chat templates."""

import jinja2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from promptward.protocol.template import ChatTemplate
from promptward.protocol.template_syntax import TemplateError, split_instructions

VALUES = {"name": "Ada", "empty": "", "docs": [{"title": "A"}, {"title": "B"}], "user": {"tier": "gold"}}
FRAGMENTS = st.recursive(
    st.sampled_from(
        [
            "x",
            " y\n",
            "{{ name }}",
            "{{user.tier}}",
            "{{ docs.0.title }}",
            "{# z #}",
            "{% raw %}{{a}}{% endraw %}",
            " {{- name -}} ",
        ]
    ),
    lambda inner: st.one_of(
        st.builds("{}{}".format, inner, inner),
        st.builds(
            "<{{% if {} %}}{}>{{% elif empty %}}never{{% else %}}<{}>{{% endif %}}>".format,
            st.sampled_from(["name", "empty", "not empty", "user.missing", "user.tier == 'gold'", 'name != "Ada"']),
            inner,
            inner,
        ),
        inner.map("<{{% for doc in docs %}}{{{{ loop.index }}}}{{{{ doc.title }}}}{}>{{% endfor %}}>".format),
    ),
)


def render(text, values=VALUES):
    return [(message.role, "".join(message.parts)) for message in ChatTemplate(text).render_messages(values)]


@given(FRAGMENTS)
def test_message_equals_what_jinja_renders(fragment):
    fragment = f"[{fragment.replace('{# z #}', '.{# z #}')}]"
    assert render(f"{{% user %}}{fragment}") == [("user", jinja2.Template(fragment).render(VALUES))]


@given(st.lists(st.sampled_from(["{% assistant %}", "{{ name }}", "{% if name %}", "{#", "\n", "a"]), min_size=1))
def test_value_is_never_parsed(parts):
    value = f"<{''.join(parts)}"
    assert render("{% user %}{{ text }}", {"text": value, "name": "Ada"}) == [("user", value)]


def test_tag_on_its_own_line_leaves_no_blank_line_and_blank_messages_are_dropped():
    text = "{% system %}\n{{ empty }}\n{% for doc in docs %}\n  {% user %}\n- {{ doc.title }}\n{% endfor %}\n"
    assert render(text) == [("user", "- A\n"), ("user", "- B\n")]


@pytest.mark.parametrize("path", ["name.upper", "name.__class__", "docs.append", "user.items"])
def test_python_attributes_are_unreachable(path):
    with pytest.raises(ValueError, match=path):
        render(f"{{% user %}}{{{{ {path} }}}}")


@pytest.mark.parametrize(
    "fragment",
    [
        *("{{ name | upper }}", "{{ name() }}", "{% set a = 1 %}", "{% if a and b %}", "{% if a %}", "{% endfor %}"),
        *("{% else %}", "{% raw %}", "{%", "{#"),
    ],
)
def test_error_names_the_tag_and_its_line(fragment):
    with pytest.raises(TemplateError) as error:
        ChatTemplate(f"{{% user %}}\n{fragment}")
    assert str(error.value).startswith(f"{fragment} on line 2 ")


@pytest.mark.parametrize(
    ("text", "instructions"),
    [
        ("Plain {% user %}", "Plain {% user %}"),
        ("{% system %}\nA\n{% if b %}B{% endif %}\n{% user %}\nC", "A\n{% if b %}B{% endif %}"),
        ("{% system %}\nA\n{% for x in b %}{% user %}B{% endfor %}", "A"),
        ("{% system %}A", "A"),
    ],
)
def test_instructions_are_the_first_system_message(text, instructions):
    parts = split_instructions(text)
    assert (parts[1], "".join(parts)) == (instructions, text)
