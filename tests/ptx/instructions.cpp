#include <bit>
#include <cstring>
#include <limits>

#include "core/base/text.h"
#include "gpu/ptx/launch.h"
#include "gpu/ptx/module.h"
#include "tests/ptx/kernels.h"
#include "tests/support/errors.h"

// What instructions compute, and which are refused.

namespace embsim::ptx {
namespace {

/// Runs some PTX on one warp, with `lane` set. Returns what it leaves in `r` in lane 5.
std::uint32_t run(const std::string& code, const std::string& functions = {}) {
  Machine machine;
  Module module(fmt::format(R"(.version 8.0
      .target sm_80 /* a comment
      of two lines */ .address_size 64
      {}
      .visible .entry test(.param .u64 .ptr .global .align 4 out) {{
        .reg .b32 r, lane, %t<4>; .reg .b64 address; .reg .pred p, q; .reg .b16 h;
        mov.u32 lane, %laneid;
        {}
        setp.eq.u32 p, lane, 5;
        ld.param.u64 address, [out];
        @p st.global.b32 [address + 0], r;
      }})",
                            functions, code),
                machine.memory);
  const Storage* result = machine.memory.allocate(4, Placement::device, 0);
  KernelCall call{&module.kernel("test"), {1, 1, 1}, {32, 1, 1}};
  std::memcpy(call.arguments.emplace_back(8).data(), &result->address, 8);
  const Clock clock;
  Launch launch{machine, call, *call.kernel, clock, 0, 0};
  run_grid(launch);
  std::uint32_t value = 0;
  result->read(0, 4, &value);
  return value;
}

TEST_CASE("code that nvcc compiled computes what the host's does", "[ptx]") {
  std::vector<std::uint64_t> inputs{0, 1, 5, 0x80000000, 0xffffffff, ~0ULL, 1ULL << 63, 0x7fffffff};
  for (const float value : {0.5F, -2.5F, 1e-40F, 3e-6F, 65519.0F, 65520.0F, 1.00048828125F, 3e38F,
                            std::numeric_limits<float>::infinity()}) {
    inputs.push_back(std::bit_cast<std::uint32_t>(value));
    inputs.push_back(std::bit_cast<std::uint64_t>(double{value} * (1 + 0x1p-40)));
  }
  for (Random random(1); inputs.size() < 64;) inputs.push_back(random.next() >> random.below(40));

  const std::vector expected = evaluate(inputs, false), actual = evaluate(inputs, true);
  std::map<std::size_t, std::string> wrong;
  for (std::size_t k = 0; k < expected.size(); ++k) {
    if (actual[k] == expected[k]) continue;
    const std::size_t pair = k / kExpressions;
    wrong[k % kExpressions] =
        fmt::format("of {:#x} and {:#x} is {:#x}, not {:#x}", inputs[pair / inputs.size()],
                    inputs[pair % inputs.size()], actual[k], expected[k]);
  }
  CHECK(fmt::format("{}", wrong) == "{}");
}

TEST_CASE("instructions that C++ cannot ask for follow the specification", "[ptx]") {
  const auto [code, expected] = GENERATE(table<std::string, std::uint32_t>({
      {"prmt.b32 r, 0x33221100, 0xf7665544, 0xf714;", 0xfff71144},
      {"lop3.b32 r, 0xf0, 0xcc, 0xaa, 0xe8;", 0xe8},
      {"bfe.s32 r, 0x00000a00, 8, 4;", 0xfffffffa},
      {"bfe.u32 r, 0xf0000000, 30, 8;", 3},
      {"bfi.b32 r, 0xff, 0x1234, 4, 4;", 0x12f4},
      {"bfind.s32 r, -8;", 2},
      {"bfind.shiftamt.u32 r, 0;", 0xffffffff},
      {"brev.b32 r, 0b110;", 0x60000000},
      {"bmsk.clamp.b32 r, 28, 40;", 0xf0000000},
      {"fns.b32 r, 0xaaaaaaaa, 3, 2;", 5},
      {"shf.r.clamp.b32 r, 1, 2, 77;", 2},
      {"shr.s32 r, -5, 40;", 0xffffffff},
      {"shl.b32 r, 1, 32;", 0},
      {"sub.cc.u32 %t0, 1, 2; subc.u32 r, 010, 0;", 7},
      {"cvt.sat.s8.s32 h, -300; cvt.s32.s16 r, h;", 0xffffff80},
      {"cvt.rzi.u32.f32 r, -1.5;", 0},
      {"cvt.rni.s32.f32 r, 0f7fc00000;", 0},
      {"cvt.rmi.s32.f64 r, 1e+30;", 0x7fffffff},
      {"cvt.rp.f32.u32 r, 16777217;", 0x4b800001},
      {"cvt.rn.bf16x2.f32 r, 1.0, -2.0;", 0x3f80c000},
      {"add.rm.f32 r, 1.0, -1e-30;", 0x3f7fffff},
      {"mul.ftz.f32 r, 0f00000001, 1e30;", 0},
      {"add.sat.f32 r, 0.75, 0.75;", 0x3f800000},
      {"min.f32 r, 0f7fc00000, 2.0;", 0x40000000},
      {"max.f32 r, -0.0, 0.0;", 0},
      {"fma.rn.f16x2 r, 0x40003c00, 0x42004200, 0x3c003c00;", 0x47004400},
      {"setp.lt.s32 p, 1, 2; setp.gt.and.u32 p|q, 1, 2, p; selp.b32 r, 7, 9, q;", 7},
      {"set.ge.u32.f32 r, 2.0, 1.0;", 0xffffffff},
      {"redux.sync.max.s32 r, lane, -1;", 31},
      {"setp.lt.u32 p, lane, 3; vote.sync.ballot.b32 r, !p, -1;", 0xfffffff8},
      {"shfl.sync.up.b32 %t0|p, lane, 6, 0, -1; selp.b32 r, 99, %t0, p;", 5},
      {"and.b32 %t0, lane, 1; match.any.sync.b32 r, %t0, -1;", 0xaaaaaaaa},
      {".shared .b32 s; st.shared.b32 [s], 0; bar.sync 0; atom.shared.inc.u32 r, [s], 9;"
       "bar.sync 0; ld.shared.b32 r, [s];",
       2},
      {"and.b32 %t0, lane, 1; ways: .branchtargets even, odd; brx.idx %t0, ways;"
       "even: mov.b32 r, 1; bra done; odd: activemask.b32 r; done:",
       0xaaaaaaaa},
      // Lanes meet again where their ways do, though that is earlier in the text.
      {"setp.lt.u32 p, lane, 9; @p bra far; join: activemask.b32 r; bra end; far: bra join; end:",
       0xffffffff},
      {"mov.b32 r, 1; { .reg .b32 r; mov.b32 r, 2; }", 1},
  }));
  CAPTURE(code);
  CHECK(run(code) == expected);
}

TEST_CASE("what the interpreter lacks is refused by name, with its line", "[ptx]") {
  const auto [code, complaint] = GENERATE(table<std::string, std::string>({
      {"mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {r, r}, {r}, {r}, {r, r};",
       "kernel test, at PTX line 8: the interpreter lacks tensor cores (mma.sync"},
      {"cp.async.bulk.tensor.1d.shared::cluster.global [r], [address, {r}], [r];", "lacks TMA"},
      {"barrier.cluster.arrive;", "lacks clusters"},
      {"mov.u32 r, %envreg1;", "lacks grid syncs"},
      {"bar.sync 1, 64;", "barriers for part of a block"},
      {"add.sat.s32 r, r, r;", "lacks the instruction add.sat.s32"},
      {"frobnicate.b32 r;", "lacks the instruction frobnicate.b32"},
      {"mov.b32 r, %t4;", "%t4"},
      {"call again;", "lacks recursion"},
      {"call outside;", "lacks the external function outside"},
      {"add.s32 r, r r;", R"(PTX line 8: expected ",", but found "r")"},
  }));
  CHECK_ERROR(run(code, ".extern .func outside(); .func again() { call again; }"), complaint);
}

}  // namespace
}  // namespace embsim::ptx
