"""What is wrong with a definition or with a use of it, and where."""

from pathlib import Path

import pytest
from define_support import refused, save_node
from onnx_support import MODEL, Fed, x
from support import convert, integers, refusal

HEAD = "define @F(%x, %y, $k: float)"
MISFITS = {
    "(%x, $k: float)": "it takes 1 operands, but is given 2",
    "(%x, %y, %z..., $k: float)": "it takes 3 or more operands, but is given 2",
    "(%x: i32[...], %y, $k: float)": "%x must be i32[...], but is f32[2,3]",
    "(%x: T[...], %y: T[...], $k: float)": "%y must be T[...] with T = f32, but is i32[3]",
    "(%x: T[n,m], %y: U[n], $k: float)": "%y must be U[n] with n = 2, but is i32[3]",
    "(%x: T[s...], %y: U[s...], $k: float)": "%y must be U[s...] with s = [2,3], but is i32[3]",
    "(%x: T[?], %y, $k: float)": "%x must be T[?], but is f32[2,3]",
    "(%x: T[...,4], %y, $k: float)": "%x must be T[...,4], but is f32[2,3]",
    "(%x: T[n,m], %y, $k: float) -> T[m,n]": "result 0 must be T[m,n] with m = 3, but is f32[2,3]",
    "(%x, %y, $k: float, $j: int)": "attribute `j` is missing",
    "(%x, %y, $k: int)": "attribute `k` must be int, but is 0.5",
    "(%x, %y, $kk: float = 1)": "it has no attribute `k`, which is given as 0.5",
}


@pytest.mark.parametrize("signature", MISFITS)
def test_a_use_that_does_not_fit(signature):
    save_node("F", x(2, 3), Fed(integers(0, 9, 3)), k=0.5)
    message = refused(f"define @F{signature} {{\n return %x }}")
    assert f"F (ops.ir, line 2): {MISFITS[signature]}, at `node`" in message


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return %x, %y", "line 2): it gives 2 results, but is used for 1"),
        ("%z = matmul %x, %x return %z", "line 3): matmul"),
        ("%z = mul %y, $k return %z", "line 3): 0.5 does not fit i32"),
        ("%z = sum %x {axes = [-3]} return %z", "line 3): there is no axis -3 in rank 2"),
        ("%z = @F2 %x, %y return %z", "line 3): F2 (ops.ir, line 4): it takes 1 operands"),
    ],
)
def test_a_body_that_refuses_its_operands(body, message):
    save_node("F", x(2, 3), Fed(integers(0, 9, 3)), k=0.5)
    found = refused(f"{HEAD} {{\n{body} }}\ndefine @F2(%x) {{ return %x }}")
    assert f"F (ops.ir, {message}" in found
    assert "at `node`" in found


@pytest.mark.parametrize(
    ("text", "message", "line"),
    [
        ("define @G(%x) {\n%y = @G %x return %y }", "G calls itself: G -> G", 4),
        (
            "define @G(%x) { %y = @H %x return %y }\ndefine @H(%x) {\n%y = @G %x return %y }",
            "G calls itself: G -> H -> G",
            5,
        ),
        ("define @G(%x) {\n%y = @H %x\nreturn %y }", "H has no definition", 4),
        ("\ndefine @F(%x) { return %x }", "F is defined twice", 4),
        ("define @G(%x) {\n%y = sigmoid %x\nreturn %y }", "there is no op called `sigmoid`", 4),
        ("define @G(%x) {\n%y = mul %x, %z\nreturn %y }", "%z is not defined", 4),
        ("define @G(%x) {\n%y = mul %x, $z\nreturn %y }", "$z is not declared", 4),
        ("define @G(%x) {\n%y = mul %x, n\nreturn %y }", "`n` is no number", 4),
        ("define @G(%x) {\n%y = neg %x\n}", "expected a statement or `return`", 5),
        ("define @G(%x: float32[]) { return %x }", "`float32` is no element type", 3),
        ("define @G(%x, $k: int = 0.5) { return %x }", "attribute `k` must be int", 3),
        ("define @G(%x) -> T[], T[] {\nreturn %x }", "G declares 2 results, but returns 1", 4),
    ],
)
def test_a_fault_in_a_definition_that_is_not_used(text, message, line):
    save_node("F", x(2))
    found = refused(f"define @F(%x) {{ return %x }}\n{text}", "--allow-unused-definitions")
    assert found.startswith(f"error: {message}")
    assert f"--> ops.ir, line {line}\n" in found


def test_names_that_match_nothing_and_other_versions():
    save_node("F", x(2))
    used = "define @F(%x) { %y = neg %x return %y }\n"
    assert "no op is called G, at ops.ir, line 3" in refused(used + used.replace("F", "G"))
    convert("--define=ops.ir", "--allow-unused-definitions", model=MODEL)
    assert "G has no definition" in refused(used, "--keep-composite=G")
    Path("ops.ir").write_text(f"litesmith-definitions 2\n{used}")
    assert "only 1 is known" in refusal("--define=ops.ir", model=MODEL)


@pytest.mark.parametrize("body", ["%y = @F{0} %x %z = @F{0} %y", "%z = @F{0} %x, %x"])
def test_an_expansion_that_explodes(body):
    save_node("F0", x(2))
    levels = [f"define @F{i}(%x...) {{ {body.format(i + 1)} return %z }}" for i in range(60)]
    message = refused("\n".join([*levels, "define @F60(%x...) { %z = add %x, 1 return %z }"]))
    assert "F0 (ops.ir, line 2): it expands to over the limit" in message
